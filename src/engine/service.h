// An engine for many clients at once.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/error.h"
#include "cluster/status.h"
#include "engine/events.h"

namespace yoke {

class Engine;
struct Workload;

class PromptTooLong : public UsageError {
 public:
  using UsageError::UsageError;
};

class QueueFull : public Error {
 public:
  using Error::Error;
};

// The service is draining, or the model does not fit the nodes that are left.
class Unavailable : public Error {
 public:
  using Error::Error;
};

// A submitted request. Destroying it cancels the request. It may outlive its Service.
class Job {
 public:
  virtual ~Job() = default;

  // The next event, or nothing after `timeout`. Events wait here, so a slow reader holds up nobody.
  virtual std::optional<Event> next(Seconds timeout) = 0;
  // Returns at once. No more work is started, what was computed stays cached, and a last event follows. Safe from any
  // thread.
  virtual void cancel() = 0;
};

// Every call is safe from any thread.
class Service {
 public:
  virtual ~Service() = default;

  // Throws PromptTooLong, another UsageError for a bad setting, QueueFull or Unavailable.
  virtual std::unique_ptr<Job> submit(Request request) = 0;

  // The most tokens in a prompt, given the model, the memory and the flags.
  virtual size_t context() const = 0;
  virtual size_t vocabulary() const = 0;
  // A copy, since a fault may change the plan at any time.
  virtual ClusterStatus status() const = 0;
  // Why requests are refused, if they are. During a recovery they are not, but wait.
  virtual std::optional<std::string> outage() const = 0;
  virtual Counters counters() const = 0;

  // Refuses new requests, gives those already submitted up to `patience` before cancelling them, and returns once the
  // cache folder is up to date. Destruction does the same with no patience.
  virtual void drain(Seconds patience) = 0;
};

struct ServiceOptions {
  size_t queue_limit = 256;            // Requests that wait, beyond those that run.
  std::filesystem::path cache_folder;  // If set, the prefix cache outlives the process.
  uint64_t cache_folder_bytes = uint64_t{16} << 30;
};

// What to plan a server's Deployment for. `max_context` is 0 for the model's own.
Workload serving_workload(size_t max_context = 0, size_t sequences = 16);

// Runs the engine on a thread of its own, which sleeps while there is no request.
std::unique_ptr<Service> start_service(std::unique_ptr<Engine> engine, const ServiceOptions& options = {});

}  // namespace yoke

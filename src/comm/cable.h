#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/ports.h"

struct ucp_context;
struct ucp_worker;
struct ucp_ep;
struct ucp_recv_desc;

namespace yoke {

// Tagged messages over one device: a UCX context and worker of its own, and endpoints to other workers. Nothing here
// blocks but sleep(), and data moves only inside its calls. Destruction abandons the transfers that are under way.
class Cable {
 public:
  // A send or receive. Pass it to poll() until that gives its outcome, or else to abandon().
  struct Transfer {
    void* request = nullptr;  // UCX's status pointer.
    bool is_receive = false;
  };
  struct Outcome {
    const char* error = nullptr;
    // Of a received message. One that is too long for its buffer has no error, and gives its whole length.
    uint64_t tag = 0;
    size_t bytes = 0;
  };

  // A message whose first bytes are here, and that no receive has asked for. It must be passed to receive().
  struct Arrival {
    ucp_recv_desc* message = nullptr;
    uint64_t tag = 0;
    size_t bytes = 0;
  };
  using Endpoint = size_t;
  enum class Waiting : uint8_t { polls, sleeps };

  Cable(Port port, Waiting waiting);
  Cable(const Cable&) = delete;
  Cable& operator=(const Cable&) = delete;
  ~Cable();

  const Port& port() const { return port_; }
  std::string worker_address() const;
  // Gives the same endpoint for the same worker. Check its fault() before sending.
  Endpoint connect(std::string_view worker_address);
  // Whether UCX's own account of the endpoint names just the transport and device that were asked for.
  bool uses_chosen_device(Endpoint endpoint) const;
  // Why the connection ended, or null.
  const char* fault(Endpoint endpoint) const { return connections_[endpoint].fault; }
  // UCX admits anyone who connects over TCP. After this nobody can. Safe from any thread.
  void stop_listening() const;

  // A send ends once its bytes need nothing more from this process. It does not wait for the matching receive.
  Transfer send(Endpoint endpoint, uint64_t tag, std::span<const std::byte> bytes);
  Transfer receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> bytes);
  std::optional<Arrival> take_arrival();
  Transfer receive(const Arrival& arrival, std::span<std::byte> bytes);
  static std::optional<Outcome> poll(Transfer transfer);
  void abandon(Transfer transfer);

  // Returns whether anything happened.
  bool progress();
  // After progress() found nothing to do on cables made with Waiting::sleeps, waits until it may.
  static void sleep(std::span<Cable* const> cables, Seconds longest);

 private:
  struct Connection {
    std::string worker_address;
    ucp_ep* handle = nullptr;
    const char* fault = nullptr;
  };

  Port port_;
  int listener_ = -1, events_ = -1;     // UCX's descriptors.
  std::deque<Connection> connections_;  // By endpoint. Outlives the worker, whose callbacks write to it.
  std::unique_ptr<ucp_context, void (*)(ucp_context*)> context_;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker*)> worker_;
};

}  // namespace yoke

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/ports.h"

namespace yoke {

// Tagged messages over one device: a worker of its own, and endpoints to other workers, which connect back. Nothing
// here blocks but sleep(), and data moves only inside its calls. Destruction drops the transfers that are under way.
//
// The build chooses between two implementations, in ucx/ and sockets/.
class Cable {
 public:
  // A send or receive. Pass it to poll() until that gives its outcome, or else to abandon().
  struct Transfer {
    void* request = nullptr;
    bool is_receive = false;
  };
  struct Outcome {
    const char* error = nullptr;
    // Of a received message. One that is too long for its buffer has no error, and gives its whole length.
    uint64_t tag = 0;
    size_t bytes = 0;
  };

  // A message whose first bytes are here, and that no receive has asked for. Pass it to receive() at once.
  struct Arrival {
    void* message = nullptr;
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
  // Whether the endpoint uses just the transport and device that were asked for.
  bool uses_chosen_device(Endpoint endpoint) const;
  // Why the connection ended, or null.
  const char* fault(Endpoint endpoint) const;
  // After this nobody can connect over TCP. Safe from any thread.
  void stop_listening() const;

  // A send ends once its bytes need nothing more from this process. It does not wait for the matching receive.
  Transfer send(Endpoint endpoint, uint64_t tag, std::span<const std::byte> bytes);
  Transfer receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> bytes);
  std::optional<Arrival> take_arrival();
  Transfer receive(const Arrival& arrival, std::span<std::byte> bytes);
  static std::optional<Outcome> poll(Transfer transfer);
  // The cable may go on reading a send's bytes for as long as it lives.
  void abandon(Transfer transfer);

  // Returns whether anything happened.
  bool progress();
  // After progress() found nothing to do on cables made with Waiting::sleeps, waits until it may.
  static void sleep(std::span<Cable* const> cables, Seconds longest);

 private:
  struct Worker;

  Port port_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace yoke

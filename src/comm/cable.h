#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "comm/group.h"

struct ucp_context;
struct ucp_worker;
struct ucp_ep;

namespace yoke {

// Tagged messages over one device: a UCX context and worker of its own, and an endpoint for each peer. Nothing here
// blocks, and data moves only inside its calls. Destruction abandons the transfers that are under way.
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

  // `transport` is shm or tcp. Peers are numbered below `peers`.
  Cable(Transport transport, size_t peers);
  Cable(const Cable&) = delete;
  Cable& operator=(const Cable&) = delete;
  ~Cable();

  std::string worker_address() const;
  void connect(size_t peer, std::string_view worker_address);
  // Whether UCX's own account of the endpoint names just the transport and device that were asked for.
  bool uses_chosen_device(size_t peer) const;
  // Why the connection to `peer` ended, or null.
  const char* fault(size_t peer) const { return endpoints_[peer].fault; }

  // A send ends once its bytes need nothing more from this process. It does not wait for the matching receive.
  Transfer send(size_t peer, uint64_t tag, std::span<const std::byte> bytes);
  Transfer receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> bytes);
  static std::optional<Outcome> poll(Transfer transfer);
  void abandon(Transfer transfer);

  // Returns whether anything happened.
  bool progress();

 private:
  struct Endpoint {
    ucp_ep* handle = nullptr;
    const char* fault = nullptr;
  };

  Transport transport_;
  std::vector<Endpoint> endpoints_;  // [peers]; outlives the worker, whose callbacks write to it.
  std::unique_ptr<ucp_context, void (*)(ucp_context*)> context_;
  std::unique_ptr<ucp_worker, void (*)(ucp_worker*)> worker_;
};

}  // namespace yoke

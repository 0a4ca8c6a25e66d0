// UCX's process-wide state. Linking this in removes UCX's signal handlers and takes over its log, which stays silent
// unless UCX_LOG_LEVEL is set and then goes to standard error.
#pragma once

#include <ucs/type/status.h>

#include <string_view>

#include "comm/ports.h"

namespace yoke {

// Unless `status` is UCS_OK, throws an Error that names `action` and quotes what UCX logged.
void check_ucx(ucs_status_t status, std::string_view action);

// Adds RDMA to what later contexts can use.
void load_verbs_module();

// Lives on the thread that opens a worker. UCX would take the first address of a device, and never a link-local one,
// which is what a cable between two machines often has. This makes it take the port's, and notes where it listens.
struct TcpOpening {
  explicit TcpOpening(const Port& chosen);
  TcpOpening(const TcpOpening&) = delete;
  TcpOpening& operator=(const TcpOpening&) = delete;
  ~TcpOpening();

  const Port& port;
  int listener = -1;
};

}  // namespace yoke

#include "comm/ucx/ucx_library.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <ucs/sys/sock.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>

#include "base/descriptors.h"
#include "base/error.h"

// As it loads, before any setting of ours can apply, UCX rewrites the code of mmap and its relatives, and spins for
// 50 ms over each: 0.4 s in every process. This takes the place of the function that does so. A part of UCX that needs
// the hooks installs them on first use.
extern "C" [[gnu::visibility("default")]] void ucm_mmap_init() {}  // NOLINT(misc-use-internal-linkage)

namespace yoke {
namespace {

using LogLine = std::array<char, 512>;

// A status says little; the first error logged since the last check usually has the cause.
thread_local LogLine logged_error{};
bool user_wants_log = false;
thread_local TcpOpening* tcp_opening = nullptr;

void write_address(sockaddr* destination, in_addr_t number) {
  const sockaddr_in address{.sin_family = AF_INET, .sin_addr = {number}};
  if (destination != nullptr) std::memcpy(destination, &address, sizeof address);
}

template <class Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

ucs_log_func_rc_t handle_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
                             const ucs_log_component_config_t* /*component*/, const char* format, va_list arguments) {
  LogLine line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  if (level <= UCS_LOG_LEVEL_ERROR && logged_error[0] == '\0') logged_error = line;
  if (user_wants_log) std::fprintf(stderr, "UCX: %s\n", line.data());
  return UCS_LOG_FUNC_RC_STOP;
}

// UCX takes SIGHUP and the crash signals as it loads, in every process, so this cannot wait for a group to open.
[[gnu::constructor]] void configure_library() {
  ucs_log_push_handler(handle_log);
  ucs_debug_disable_signal(static_cast<int>(ucs_global_opts.debug_signo));
  for (const int number : std::span(ucs_global_opts.error_signals.signals, ucs_global_opts.error_signals.count)) {
    ucs_debug_disable_signal(number);
  }
  user_wants_log = std::getenv("UCX_LOG_LEVEL") != nullptr;

  // Shared memory and TCP are built in. The modules probe drivers, and the memory type cache patches mmap.
  ucs_global_opts_set_value("MODULES", "");
  ucs_global_opts_set_value("MEMTYPE_CACHE", "n");
}

}  // namespace

void check_ucx(ucs_status_t status, std::string_view action) {
  const std::string cause = logged_error.data();
  logged_error[0] = '\0';
  if (status == UCS_OK) return;
  fail("UCX cannot {}: {}; check any UCX_ variables, try another --transport, or set UCX_LOG_LEVEL=debug to see more",
       action, cause.empty() ? ucs_status_string(status) : cause);
}

void load_verbs_module() {
  // UCX looks for modules only once, so one that few groups need is loaded by hand. It registers itself.
  static const std::string failure = []() -> std::string {
    Dl_info library{};
    dladdr(dlsym(RTLD_NEXT, "ucs_status_string"), &library);
    const auto path = std::filesystem::path(library.dli_fname).parent_path() / "ucx/libuct_ib.so.0";
    return dlopen(path.c_str(), RTLD_LAZY | RTLD_NODELETE) == nullptr ? dlerror() : "";
  }();
  if (!failure.empty()) fail("UCX cannot load its RDMA module: {}; install a UCX that is built with verbs", failure);
}

TcpOpening::TcpOpening(const Port& chosen) : port(chosen) {
  if (port.transport == Transport::tcp) tcp_opening = this;
}

TcpOpening::~TcpOpening() { tcp_opening = nullptr; }

}  // namespace yoke

// These take the place of UCX's own, which have no settings for what prepare_for_bulk() and TcpOpening do.

extern "C" [[gnu::visibility("default")]] ucs_status_t ucs_socket_create(int domain, int type, int protocol,
                                                                         int* fd_p) {
  const ucs_status_t status = yoke::original<decltype(ucs_socket_create)>(__func__)(domain, type, protocol, fd_p);
  if (status == UCS_OK && type == SOCK_STREAM) yoke::prepare_for_bulk(*fd_p);
  return status;
}

extern "C" [[gnu::visibility("default")]] ucs_status_t ucs_netif_get_addr(const char* if_name, sa_family_t af,
                                                                          sockaddr* saddr, sockaddr* netmask) {
  if (yoke::tcp_opening == nullptr) {
    return yoke::original<decltype(ucs_netif_get_addr)>(__func__)(if_name, af, saddr, netmask);
  }
  const yoke::Port& port = yoke::tcp_opening->port;
  if (if_name == nullptr || if_name != port.device || af == AF_INET6) return UCS_ERR_NO_DEVICE;
  yoke::write_address(saddr, inet_addr(port.address.c_str()));
  yoke::write_address(netmask, htonl(static_cast<uint32_t>(~uint64_t{0} << (32 - port.prefix))));
  return UCS_OK;
}

extern "C" [[gnu::visibility("default")]] ucs_status_t ucs_socket_server_init(const sockaddr* saddr, socklen_t socklen,
                                                                              int backlog, int silent_bind,
                                                                              int reuse_addr, int* listen_fd) {
  const ucs_status_t status = yoke::original<decltype(ucs_socket_server_init)>(__func__)(
      saddr, socklen, backlog, silent_bind, reuse_addr, listen_fd);
  if (status == UCS_OK && yoke::tcp_opening != nullptr) yoke::tcp_opening->listener = *listen_fd;
  return status;
}

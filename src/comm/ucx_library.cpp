#include "comm/ucx_library.h"

#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>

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

}  // namespace yoke

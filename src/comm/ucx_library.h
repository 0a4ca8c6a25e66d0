// UCX's process-wide state. Linking this in removes UCX's signal handlers and takes over its log, which stays silent
// unless UCX_LOG_LEVEL is set and then goes to standard error.
#pragma once

#include <ucs/type/status.h>

#include <string_view>

namespace yoke {

// Unless `status` is UCS_OK, throws an Error that names `action` and quotes what UCX logged.
void check_ucx(ucs_status_t status, std::string_view action);

}  // namespace yoke

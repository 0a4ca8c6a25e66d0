#include <cerrno>
#include <csignal>

#include "comm/process_watch.h"

namespace yoke {

ProcessWatch::ProcessWatch(int process) : process_(process) {}

// This misses a process that is not yet reaped, whose sockets tell instead.
bool ProcessWatch::has_ended() const { return kill(process_, 0) != 0 && errno == ESRCH; }

}  // namespace yoke

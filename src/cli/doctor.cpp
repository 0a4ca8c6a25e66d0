#include "base/error.h"
#include "cli/commands.h"

namespace yoke::cli {

void run_doctor(const Arguments& /*arguments*/) { fail("`yoke doctor` is not implemented"); }

}  // namespace yoke::cli

#include "base/error.h"
#include "cli/commands.h"

namespace yoke::cli {

void run_launch(const Arguments& /*arguments*/) { fail("`yoke launch` is not implemented"); }

}  // namespace yoke::cli

#include "base/error.h"
#include "cli/commands.h"

namespace yoke::cli {

void run_node(const Arguments& /*arguments*/) { fail("`yoke node` is not implemented"); }

}  // namespace yoke::cli

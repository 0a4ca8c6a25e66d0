#include "base/version.h"

namespace yoke {

std::string_view version() { return YOKE_VERSION; }

}  // namespace yoke

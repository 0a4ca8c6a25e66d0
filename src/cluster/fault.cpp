#include "cluster/fault.h"

#include <array>

namespace yoke {

std::string_view name_of(FaultKind kind) {
  constexpr std::array<std::string_view, kFaultKinds> kNames = {"error", "crash", "freeze", "stall", "link", "node"};
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace yoke

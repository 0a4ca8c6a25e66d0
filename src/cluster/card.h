#pragma once

#include <string>

namespace yoke {

// One of the GPUs that a device stands for.
struct Card {
  std::string name, id;

  bool operator==(const Card&) const = default;
  void fields(auto& visit) { visit(name, id); }
};

}  // namespace yoke

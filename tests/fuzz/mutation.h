#pragma once

#include <optional>

#include <string>
#include <string_view>
#include <vector>

#include "oracle/dice.h"

namespace yoke::fuzz {

// Makes one small change to an input, with words from the target's dictionary and pieces of its seeds.
class Mutator {
 public:
  Mutator();

  std::string change_bytes(std::string bytes, Dice& dice) const;
  // Nothing unless the input begins with a JSON document.
  std::optional<std::string> change_document(std::string_view input, Dice& dice) const;

 private:
  std::vector<std::string> words_, seeds_;
};

}  // namespace yoke::fuzz

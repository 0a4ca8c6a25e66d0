#pragma once

#include <memory>
#include <optional>
#include <sstream>
#include <string>

namespace yoke::cli {

// The lines of standard input. On a terminal they can be edited, and the arrow keys recall earlier ones, which are kept
// only in memory. Make it before any thread starts.
class LineReader {
 public:
  LineReader();
  ~LineReader();

  bool is_typed() const { return is_typed_; }
  // Without its end. Nothing at the end of the input.
  std::optional<std::string> next();
  // Throws if a terminal that we cannot edit on has cut the line.
  void require_whole(const std::string& line) const;

 private:
  class Editor;

  bool is_typed_, has_begun_ = false;
  std::unique_ptr<Editor> editor_;
  std::optional<std::istringstream> decoded_;
};

}  // namespace yoke::cli

#pragma once

#include <string>
#include <string_view>

namespace yoke::server {

// Models know only functions, so a tool that takes free text is shown to them as one with a string of this name.
inline constexpr const char* kCustomInputKey = "input";

// Gets that string out of a call's arguments as they arrive.
class CustomInput {
 public:
  // Both return the next piece of the text, which is whole characters.
  std::string push(std::string_view arguments);
  // If the arguments have another shape, this gives their only string, or else all of them.
  std::string finish();

 private:
  std::string arguments_;
  size_t next_ = 0;  // The first byte of the string that is not yet decoded, or 0 until the string has begun.
  bool is_closed_ = false;
};

}  // namespace yoke::server

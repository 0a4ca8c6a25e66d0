#include "text/reply/reply_format.h"

#include <array>
#include <random>

#include "text/reply/call_ids.h"

namespace yoke {

std::string ReplyFormat::describe() const {
  constexpr std::array kNames = {"json", "xml", "[ARGS]", "json list", "channel"};
  const std::string tools = has_native_tools ? kNames[static_cast<size_t>(calls)] : "generic";
  const std::string reasoning = calls == Calls::channels ? "channel" : reasons() ? reasoning_open : "no";
  return tools + " tool calls, " + reasoning + " reasoning";
}

std::string new_call_id(const ReplyFormat& format, const std::string& prefix) {
  std::random_device device;
  const auto random_id = [&] { return short_id_from_bits(std::uniform_int_distribution<uint64_t>()(device)); };
  return format.needs_short_ids ? random_id() : prefix + random_id() + random_id();
}

}  // namespace yoke

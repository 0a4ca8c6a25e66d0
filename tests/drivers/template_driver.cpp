// Renders chat templates for the Python tests, one line of JSON for each line of standard input.
// In:  {"folder": ..., "source": ... (optional), "request": ...}
// Out: {"text": ..., "literal": [[begin, end], ...], "eos_token": ...}, {"error": ..., "usage": bool}, or {} for a
//      folder without a template.
#include <iostream>
#include <string>

#include "base/error.h"
#include "base/json.h"
#include "text/chat/chat_template.h"

namespace yoke {
namespace {

Json run(const Json& job) {
  const std::optional<ChatTemplate> chat =
      ChatTemplate::load(job["folder"].get<std::string>(), job.value("source", ""));
  if (!chat) return Json::object();
  const MarkedText result = chat->render(job["request"]);
  Json literal = Json::array();
  for (const Range& range : result.literal) literal.push_back({range.begin, range.end});
  return {{"text", result.text}, {"literal", literal}, {"eos_token", chat->eos_token()}};
}

Json answer(const std::string& line) {
  try {
    return run(parse_json(line, "the job"));
  } catch (const Error& error) {
    return {{"error", error.what()}, {"usage", dynamic_cast<const UsageError*>(&error) != nullptr}};
  }
}

}  // namespace
}  // namespace yoke

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << yoke::dump_json(yoke::answer(line)) << '\n' << std::flush;
  }
}

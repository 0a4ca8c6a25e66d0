// Renders chat templates for the Python tests, one line of JSON for each line of standard input.
// In:  {"folder": ..., "source": ... (optional), "request": ...}
// Out: {"text": ..., "literal": [[begin, end], ...], "eos_token": ...}, {"error": ..., "usage": bool}, or {} for a
//      folder without a template.
#include <string>

#include "base/json.h"
#include "json_lines.h"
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

}  // namespace
}  // namespace yoke

int main() { yoke::answer_json_lines(yoke::run); }

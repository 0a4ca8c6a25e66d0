#include "text/chat/conventions.h"

#include <algorithm>
#include <string>

#include "base/json.h"
#include "text/chat/request_variables.h"

namespace yoke {
namespace {

// Small, so that a template that never ends does not hold up loading.
constexpr jinja::Budget kProbeBudget{.steps = 1'000'000, .output_bytes = 1 << 20, .memory_bytes = 16 << 20};

// By role, a conversation whose content of that role is `@`. Some templates insist on ids of nine characters.
constexpr std::array<std::string_view, Conventions::kRoles.size()> kConversations = {
    R"({"messages": [{"role": "system", "content": @}, {"role": "user", "content": "Hi"}]})",
    R"({"messages": [{"role": "user", "content": @}]})",
    R"({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": @},
                     {"role": "user", "content": "Hi"}]})",
    R"({"messages": [{"role": "user", "content": "Hi"},
                     {"role": "assistant", "tool_calls": [{"id": "call00001", "type": "function",
                      "function": {"name": "f", "arguments": {"x": "probe3"}}}]},
                     {"role": "tool", "tool_call_id": "call00001", "name": "f", "content": @}],
        "tools": [{"type": "function", "function": {"name": "f", "description": "F", "parameters":
                   {"type": "object", "properties": {"x": {"type": "string", "description": "X"}}}}}]})",
};
constexpr size_t kToolConversation = 3;

constexpr std::string_view kString = R"("probe1 probe2")";
// The extra key shows up only if a template prints the list instead of reading it.
constexpr std::string_view kParts =
    R"([{"type": "text", "text": "probe1", "probe0": 0}, {"type": "text", "text": "probe2"}])";

class Prober {
 public:
  Prober(const jinja::Template& program, const SpecialTokens& tokens) : program_(program), tokens_(tokens) {}

  bool reads_content(size_t role, std::string_view content, const Conventions& calls) const {
    const std::string text = render(role, content, calls);
    return shows(text, "probe1") && shows(text, "probe2") && !shows(text, "probe0");
  }

  bool reads_calls(const Conventions& calls) const {
    return shows(render(kToolConversation, kString, calls), "probe3");
  }

 private:
  static bool shows(const std::string& text, std::string_view word) { return text.find(word) != std::string::npos; }

  // Passes the content as it is, and tool calls as `calls` says. Empty if the template fails.
  std::string render(size_t role, std::string_view content, const Conventions& calls) const {
    std::string body(kConversations[role]);
    const Json request = parse_json(body.replace(body.find('@'), 1, content), "a probe");
    Conventions conventions = calls;
    conventions.content.fill(Conventions::Content::either);
    try {
      return render_request(program_, request, tokens_, conventions, kProbeBudget).text;
    } catch (const Error&) {
      return {};
    }
  }

  const jinja::Template& program_;
  const SpecialTokens& tokens_;
};

// The first form that shows a call's arguments, beginning with that of transformers.
Conventions probe_calls(const Prober& prober) {
  for (const bool null_content : {false, true}) {
    for (const auto arguments : {Conventions::Arguments::object, Conventions::Arguments::string}) {
      const Conventions candidate{.arguments = arguments, .calls_need_null_content = null_content};
      if (prober.reads_calls(candidate)) return candidate;
    }
  }
  return {};
}

}  // namespace

Conventions::Content Conventions::content_for(std::string_view role) const {
  const auto index_of = [](std::string_view name) {
    return std::find(kRoles.begin(), kRoles.end(), name) - kRoles.begin();
  };
  const size_t index = index_of(role == "developer" ? "system" : role);
  return content[index < kRoles.size() ? index : index_of("user")];
}

Conventions probe_conventions(const jinja::Template& program, const SpecialTokens& tokens) {
  using Content = Conventions::Content;
  const Prober prober(program, tokens);
  Conventions result = probe_calls(prober);
  for (size_t role = 0; role < result.content.size(); ++role) {
    if (!prober.reads_content(role, kParts, result)) continue;
    result.content[role] = prober.reads_content(role, kString, result) ? Content::either : Content::parts;
  }
  return result;
}

}  // namespace yoke

#include "text/tokenizer/post_processor.h"

#include "base/error.h"

namespace yoke {
namespace {

constexpr size_t kMaxTemplateTokens = 256;

void read_template(const Setting& processor, size_t id_limit, PostProcessor& result) {
  const Setting single = processor["single"];
  size_t texts = 0;
  for (const Setting& piece : single.items()) {
    if (const std::optional<Setting> sequence = piece.find("Sequence")) {
      if ((*sequence)["id"].text() != "A") (*sequence)["id"].refuse("\"A\"");
      ++texts;
      continue;
    }
    for (const Setting& id : processor["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"].items()) {
      if (static_cast<size_t>(id.whole_number()) >= id_limit)
        id.refuse(fmt::format("a token's id, below {}", id_limit));
      if (result.before.size() + result.after.size() == kMaxTemplateTokens) {
        fail("{} adds more than the limit of {} tokens", single.path(), kMaxTemplateTokens);
      }
      (texts == 0 ? result.before : result.after).push_back(id.whole_number());
    }
  }
  if (texts != 1) fail("{} holds the text {} times; expected once", single.path(), texts);
}

}  // namespace

PostProcessor::PostProcessor(const Setting& post_processor, size_t id_limit) {
  bool has_template = false;
  for (const Setting& step : post_processor.steps("processors")) {
    if (step.type() == "ByteLevel") continue;  // It changes offsets only.
    if (step.type() != "TemplateProcessing" || std::exchange(has_template, true)) {
      step["type"].refuse("a supported post-processor: ByteLevel, one TemplateProcessing or Sequence");
    }
    read_template(step, id_limit, *this);
  }
}

}  // namespace yoke

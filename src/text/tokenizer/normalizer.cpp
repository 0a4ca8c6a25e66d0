#include "text/tokenizer/normalizer.h"

#include "text/tokenizer/regex.h"
#include "text/tokenizer/unicode.h"

namespace yoke {
namespace {

TracedText prepend(TracedView input, std::string_view prefix) {
  TracedText output;
  output.append(prefix, input.origins[0] & kFromFirstCharacter);
  output.append(input);
  return output;
}

TracedText replace(TracedView input, const Regex& pattern, std::string_view content, GrowthLimit limit) {
  TracedText output;
  pattern.partition(input.text, [&](Range range, bool is_match) {
    if (!is_match) return output.append(input.slice(range));
    limit.check(output.text.size() + content.size(), "normalizer");
    // The replacement stands where the match ended.
    const char origin = input.origins[std::max<size_t>(range.end, 1) - 1];
    output.append(content, origin | (input.slice(range).count(kFromLiteral) > 0 ? kFromLiteral : 0));
  });
  return output;
}

TracedText strip(TracedView input, bool left, bool right) {
  const size_t begin = left ? leading_white_space(input.text) : 0;
  const size_t end = input.text.size() - (right ? trailing_white_space(input.text.substr(begin)) : 0);
  TracedText output;
  output.append(input.slice({begin, end}));
  return output;
}

Normalizer::Step read_step(const Setting& step) {
  const std::string type = step.type();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const NormalForm form{.compatibility = type[2] == 'K', .composed = type.back() == 'C'};
    return [form](TracedView input, GrowthLimit) { return to_normal_form(input, form); };
  }
  if (type == "Prepend") {
    return [prefix = step["prepend"].text()](TracedView input, GrowthLimit) { return prepend(input, prefix); };
  }
  if (type == "Replace") {
    const Regex pattern = Regex::from_setting(step["pattern"]);
    return [pattern, content = step["content"].text()](TracedView input, GrowthLimit limit) {
      return replace(input, pattern, content, limit);
    };
  }
  if (type == "Strip") {
    const bool left = step["strip_left"].flag(), right = step["strip_right"].flag();
    return [left, right](TracedView input, GrowthLimit) { return strip(input, left, right); };
  }
  step["type"].refuse("a supported normalizer: NFC, NFD, NFKC, NFKD, Prepend, Replace, Strip or Sequence");
}

}  // namespace

Normalizer::Normalizer(const Setting& normalizer) {
  for (const Setting& step : normalizer.steps("normalizers")) steps_.push_back(read_step(step));
}

TracedText Normalizer::apply(TracedView input) const {
  const GrowthLimit limit(input.text.size());
  TracedText text;
  text.append(input);
  for (const auto& step : steps_) {
    if (!text.text.empty()) text = step(text.view(), limit);
    limit.check(text.text.size(), "normalizer");
  }
  return text;
}

}  // namespace yoke

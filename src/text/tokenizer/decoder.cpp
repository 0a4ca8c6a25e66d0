#include "text/tokenizer/decoder.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/growth_limit.h"
#include "text/tokenizer/metaspace.h"

namespace yoke {
namespace {

TokenDecoder::Replacement read_replacement(const Setting& step) {
  if (step.type() == "Metaspace") {
    const Metaspace metaspace(step);
    return {metaspace.replacement, " ", metaspace.prepend == Metaspace::Prepend::never ? " " : ""};
  }
  if (const auto regex = step["pattern"].find("Regex")) regex->refuse("a String: a decoder's Regex is not supported");
  const Setting from = step["pattern"]["String"];
  if (from.text().empty()) from.refuse("some text");
  return {from.text(), step["content"].text(), step["content"].text()};
}

// The most by which a rule can multiply a token's length.
double growth(const TokenDecoder::Replacement& rule) {
  return std::max(1.0, static_cast<double>(rule.to.size()) / static_cast<double>(rule.from.size()));
}

}  // namespace

TokenDecoder::TokenDecoder(const Setting& decoder) {
  enum class Stage { tokens, bytes_read, fused, stripped };
  Stage stage = Stage::tokens;
  double total_growth = 1;  // Bounded here, so that decoding a reply cannot fail.
  for (const Setting& step : decoder.steps("decoders")) {
    const std::string type = step.type();
    const auto advance = [&](bool is_in_order, Stage next) {
      if (!is_in_order) {
        fail(
            "{} is {}, which is not supported in that place; expected the order Replace or Metaspace, ByteFallback "
            "or ByteLevel, Fuse, Strip",
            step.path(), type);
      }
      stage = std::max(stage, next);
    };
    if (type == "Replace" || type == "Metaspace") {
      advance(stage == Stage::tokens, Stage::tokens);
      replacements.push_back(read_replacement(step));
      total_growth *= growth(replacements.back());
      if (total_growth > kMaxGrowth) {
        fail("{} can grow a token past the limit of {} times its length; simplify the rules", step.path(), kMaxGrowth);
      }
    } else if (type == "ByteFallback") {
      advance(stage == Stage::tokens, Stage::bytes_read);
      bytes = Bytes::fallback;
    } else if (type == "ByteLevel") {
      advance(stage == Stage::tokens, Stage::fused);
      bytes = Bytes::alphabet;
    } else if (type == "Fuse") {
      advance(true, Stage::fused);
    } else if (type == "Strip") {
      advance(stage == Stage::fused, Stage::stripped);
      if (step["stop"].whole_number() != 0) step["stop"].refuse("0: stripping from the end is not supported");
      stripped_character = step["content"].character();
      stripped_count = step["start"].whole_number();
    } else {
      step["type"].refuse("a supported decoder: ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip or Sequence");
    }
  }
}

std::string TokenDecoder::replace(std::string_view spelling, bool is_first_token) const {
  std::string text(spelling);
  for (const Replacement& rule : replacements) {
    text = replace_all(text, rule.from, is_first_token ? rule.to_in_first_token : rule.to);
  }
  return text;
}

}  // namespace yoke

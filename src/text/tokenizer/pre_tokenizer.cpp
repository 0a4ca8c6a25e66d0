#include "text/tokenizer/pre_tokenizer.h"

#include "base/error.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/tokenizer/metaspace.h"
#include "text/tokenizer/oniguruma.h"
#include "text/tokenizer/regex.h"
#include "text/tokenizer/unicode.h"

namespace yoke {
namespace {

using Piece = PreTokenizer::Piece;
using Sink = PreTokenizer::Sink;
using Step = PreTokenizer::Step;

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Bounds the recursion from one step's sink into the next.
constexpr size_t kMaxSteps = 256;

// What becomes of the matches of a pattern.
enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };

Behavior read_behavior(const Setting& behavior) {
  const std::string name = behavior.text();
  if (name == "Isolated") return Behavior::isolated;
  if (name == "Removed") return Behavior::removed;
  if (name == "Contiguous") return Behavior::contiguous;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  behavior.refuse("Isolated, Removed, Contiguous, MergedWithPrevious or MergedWithNext");
}

bool stay_together(Behavior behavior, bool left_is_match, bool right_is_match) {
  if (left_is_match == right_is_match) return behavior == Behavior::contiguous;
  return behavior == (left_is_match ? Behavior::merged_with_next : Behavior::merged_with_previous);
}

Step split(Regex pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const Sink& sink) {
    Range word;
    bool previous_is_match = false;
    const auto emit = [&] {
      if (word.empty() || (behavior == Behavior::removed && previous_is_match)) return;
      sink({piece.text.substr(word.begin, word.size()), std::max(piece.opening_bytes, word.begin) - word.begin});
    };
    pattern.partition(piece.text, [&](Range range, bool is_match) {
      is_match = is_match != invert;
      if (!stay_together(behavior, previous_is_match, is_match)) {
        emit();
        word.begin = range.begin;
      }
      word.end = range.end;
      previous_is_match = is_match;
    });
    emit();
  };
}

void prefix_space(Piece piece, const Sink& sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  sink({std::string(" ").append(piece.text), piece.opening_bytes > 0 ? piece.opening_bytes + 1 : 0});
}

void spell_in_byte_alphabet(Piece piece, const Sink& sink) {
  sink({spell_bytes(piece.text), spell_bytes(piece.text.substr(0, piece.opening_bytes)).size()});
}

Step mark_spaces(const Metaspace& metaspace) {
  return [metaspace](Piece piece, const Sink& sink) {
    const bool opens_input = piece.opening_bytes > 0;
    std::string text = replace_all(piece.text, " ", metaspace.replacement);
    size_t opening_bytes = replace_all(piece.text.substr(0, piece.opening_bytes), " ", metaspace.replacement).size();
    const bool wants_prefix = metaspace.prepend == Metaspace::Prepend::always ||
                              (metaspace.prepend == Metaspace::Prepend::first && opens_input);
    if (wants_prefix && !text.starts_with(metaspace.replacement)) {
      text.insert(0, metaspace.replacement);
      if (opens_input) opening_bytes += metaspace.replacement.size();
    }
    sink({text, opening_bytes});
  };
}

Sink limited(Sink sink, GrowthLimit limit, std::string_view producer) {
  return [sink = std::move(sink), limit, producer, bytes = size_t{0}](Piece piece) mutable {
    bytes += piece.text.size();
    limit.check(bytes, producer);
    sink(piece);
  };
}

}  // namespace

PreTokenizer::PreTokenizer(const Setting& pre_tokenizer) {
  for (const Setting& step : pre_tokenizer.steps("pretokenizers")) {
    add_steps(step);
    if (steps_.size() > kMaxSteps) fail("{} has more than the limit of {} steps", pre_tokenizer.path(), kMaxSteps);
  }
}

PreTokenizer PreTokenizer::bytes() {
  PreTokenizer result;
  result.steps_.emplace_back(spell_in_byte_alphabet);
  return result;
}

void PreTokenizer::add_steps(const Setting& step) {
  const std::string type = step.type();
  if (type == "Split") {
    steps_.push_back(
        split(Regex::from_setting(step["pattern"]), read_behavior(step["behavior"]), step.flag_or("invert", false)));
  } else if (type == "ByteLevel") {
    if (step["add_prefix_space"].flag()) steps_.emplace_back(prefix_space);
    if (step.flag_or("use_regex", true)) {
      steps_.push_back(split(Regex(pcre2_from_oniguruma(kGpt2Words)), Behavior::isolated));
    }
    steps_.emplace_back(spell_in_byte_alphabet);
  } else if (type == "Metaspace") {
    const Metaspace metaspace(step);
    steps_.push_back(mark_spaces(metaspace));
    if (step.flag_or("split", true)) {
      steps_.push_back(split(Regex::literal(metaspace.replacement), Behavior::merged_with_next));
    }
  } else if (type == "Digits") {
    steps_.push_back(
        split(digit_regex(), step["individual_digits"].flag() ? Behavior::isolated : Behavior::contiguous));
  } else if (type == "Punctuation") {
    const std::optional<Setting> behavior = step.find("behavior");
    steps_.push_back(split(punctuation_regex(), behavior ? read_behavior(*behavior) : Behavior::isolated));
  } else {
    step["type"].refuse("a supported pre-tokenizer: ByteLevel, Digits, Metaspace, Punctuation, Split or Sequence");
  }
}

Sink PreTokenizer::feeding(Sink word_sink, GrowthLimit limit) const {
  Sink sink = std::move(word_sink);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    sink = [step, next = limited(std::move(sink), limit, "pre_tokenizer")](Piece piece) { (*step)(piece, next); };
  }
  // The normalizer saw the texts between added tokens one by one, and may have given each a prefix.
  return limited(std::move(sink), limit, "normalizer");
}

}  // namespace yoke

#include "text/grammar/scalar_rules.h"

#include <xgrammar/grammar.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "text/grammar/schema_branches.h"
#include "text/grammar/string_formats.h"
#include "text/grammar/string_patterns.h"

namespace yoke {
namespace {

constexpr double kMaxCount = 1e6;             // More than a reply can hold.
constexpr double kLargestBound = 0x1p53 - 1;  // Up to here, doubles hold every integer and the next.
// A multipleOf takes a rule for each remainder or, within bounds, a list of the multiples.
constexpr double kMaxFactor = 100, kMaxMultiples = 2000;
constexpr size_t kDigitsOfMultiple = 15;  // After these, it ends at the first chance.

// The digits are bounded, so that a poor model cannot loop on them and every number fits a double.
const std::string kInteger = R"("0" | "-"? [1-9] [0-9]{0,17})";
const std::string kNumber = R"("-"? ("0" | [1-9] [0-9]{0,17}) ("." [0-9]{1,17})? ([eE] [+\-]? [0-9]{1,2})?)";

// A range for each length of UTF-8, since XGrammar admits overlong forms in one that spans two.
const std::string kBeyondAscii = R"(\u0080-\u07FF\u0800-\uD7FF\uE000-\uFFFF\U00010000-\U0010FFFF)";
const std::string kPlainCharacter = R"([ !#-\[\]-\u007F)" + kBeyondAscii + "]";
const std::string kBareCharacter = R"([\t\n -;=-\u007F)" + kBeyondAscii + "]";
// What may follow a backslash. Never half a surrogate pair.
const std::string kEscape = R"(["\\/bfnrt] | "u" ([0-9a-cefA-CEF] [0-9a-fA-F] | [dD] [0-7] |)"
                            R"( [dD] [89abAB] [0-9a-fA-F] [0-9a-fA-F] "\\u" [dD] [c-fC-F]) [0-9a-fA-F] [0-9a-fA-F])";

// Bounds that include their ends.
struct Interval {
  double low = -kLargestBound, high = kLargestBound;
};

// Fractions have six decimals in XGrammar's ranges, so the bounds move inwards to multiples of 1 / `scale`.
Interval interval_of(const Json& branch, double scale) {
  Interval interval;
  const auto bound = [&](const char* keyword, double sign, bool is_exclusive) {
    if (!branch.contains(keyword)) return -kLargestBound;
    const double value = sign * branch[keyword].get<double>();
    double steps = std::round(value * scale);
    if (steps / scale < value || (is_exclusive && steps / scale == value)) steps += 1;
    return std::max(steps / scale, -kLargestBound);
  };
  interval.low = std::max(bound("minimum", 1, false), bound("exclusiveMinimum", 1, true));
  interval.high = -std::max(bound("maximum", -1, false), bound("exclusiveMaximum", -1, true));
  return interval;
}

// XGrammar's own translation of schemas drops many keywords without a word, so it gets only these plain ones.
std::string delegated_rule(Ebnf& grammar, const Json& schema) {
  return grammar.include(xgrammar::Grammar::FromJSONSchema(schema.dump()).ToString());
}

std::optional<std::string> multiples_rule(Ebnf& grammar, const Json& branch, const std::string& place) {
  const double factor = branch["multipleOf"].get<double>();
  const auto [low, high] = interval_of(branch, 1);
  if (low > high) return std::nullopt;
  const bool is_bounded = low > -kLargestBound || high < kLargestBound;
  if (factor < 1 || factor != std::floor(factor) ||
      (is_bounded ? (high - low) / factor > kMaxMultiples : factor > kMaxFactor)) {
    refuse_schema(place,
                  fmt::format("'multipleOf' {} cannot be enforced: it must be a whole number, and either at most "
                              "{} with no bounds, or have at most {} multiples within them",
                              factor, kMaxFactor, kMaxMultiples));
  }
  if (!is_bounded) {
    const Json schema = {{"type", "integer"}, {"multipleOf", static_cast<int64_t>(factor)}};
    return grammar.shortened_rule(delegated_rule(grammar, schema), kDigitsOfMultiple);
  }
  std::vector<std::string> multiples;
  for (auto n = static_cast<int64_t>(std::ceil(low / factor)); n * factor <= high; ++n) {
    multiples.push_back(literal(std::to_string(static_cast<int64_t>(n * factor))));
  }
  return multiples.empty() ? std::nullopt : std::optional(grammar.rule(any_of(multiples)));
}

std::optional<std::string> pattern_rule(Ebnf& grammar, const Json& branch, const std::string& place, bool is_bare) {
  if (!branch.contains("pattern") && !branch.contains("format")) return std::nullopt;
  if (branch.contains("minLength") || branch.contains("maxLength")) {
    refuse_schema(place, "a length cannot be enforced together with 'pattern' or 'format': put it in the pattern");
  }
  try {
    // A pattern beside a format is that format's definition, as schema generators write them.
    const std::string pattern = branch.contains("pattern") ? branch["pattern"].get<std::string>()
                                                           : pattern_of_format(branch["format"].get<std::string>());
    std::string regex = whole_string_regex(pattern, is_bare);
    // XGrammar's masks are some ten times quicker under a limit on characters than under a count.
    const std::optional<size_t> most = take_upper_bound(regex);
    const std::string rule =
        grammar.rule(fmt::format("Regex({}, json_string={})", literal(regex), !is_bare), unrolled_length(regex));
    return most && *most <= static_cast<size_t>(kMaxCount) ? grammar.shortened_rule(rule, *most) : rule;
  } catch (const UsageError& error) {
    refuse_schema(place, error.what());
  }
}

}  // namespace

Counts::Counts(const Json& branch, const char* least_keyword, const char* most_keyword, const std::string& place) {
  const double lower = branch.value(least_keyword, 0.0), upper = branch.value(most_keyword, kMaxCount + 1);
  if (lower > kMaxCount)
    refuse_schema(place, fmt::format("'{}' is {}, expected at most {}", least_keyword, lower, kMaxCount));
  least = static_cast<size_t>(lower);
  if (upper <= kMaxCount) most = static_cast<size_t>(upper);
}

std::optional<std::string> number_rule(Ebnf& grammar, const Json& branch, const std::string& place) {
  if (branch.contains("multipleOf")) return multiples_rule(grammar, branch, place);
  const bool has_fractions = (types_of_branch(branch) & kFractionType) != 0;
  const auto [low, high] = interval_of(branch, has_fractions ? 1e6 : 1);
  const bool is_bounded = std::ranges::any_of(std::array{"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"},
                                              [&](const char* keyword) { return branch.contains(keyword); });
  if (!is_bounded) return grammar.rule(has_fractions ? kNumber : kInteger);
  if (low > high) return std::nullopt;
  if (has_fractions) return delegated_rule(grammar, {{"type", "number"}, {"minimum", low}, {"maximum", high}});
  return delegated_rule(
      grammar, {{"type", "integer"}, {"minimum", static_cast<int64_t>(low)}, {"maximum", static_cast<int64_t>(high)}});
}

bool constrains_strings(const Json& branch) {
  return std::ranges::any_of(std::array{"pattern", "format", "minLength", "maxLength"},
                             [&](const char* keyword) { return branch.contains(keyword); });
}

std::optional<std::string> json_string_rule(Ebnf& grammar, const Json& branch, const std::string& place) {
  const std::string quote = literal("\"");
  if (const auto pattern = pattern_rule(grammar, branch, place, false))
    return grammar.rule(quote + " " + *pattern + " " + quote);
  const Counts length(branch, "minLength", "maxLength", place);
  if (length.is_empty()) return std::nullopt;
  if (length.least > kLongestUnrolledRun) {
    return grammar.rule(fmt::format("{0} {1} {0}", quote, repeated(kPlainCharacter, length.least, length.most)));
  }
  const std::string escape = R"("\\" )" + grammar.rule(kEscape);
  const std::string first = repeated(any_of({kPlainCharacter, escape}), length.least, length.least);
  // This shape of loop is one that XGrammar has a fast path for.
  const std::string rest = grammar.recursive_rule(R"("" | )" + kPlainCharacter + " $ | " + escape + " $");
  const std::string text = length.most ? grammar.shortened_rule(first + " " + rest, *length.most) : first + " " + rest;
  return grammar.rule(fmt::format("{0} {1} {0}", quote, text));
}

std::optional<std::string> bare_string_rule(Ebnf& grammar, const Json& branch, const std::string& place) {
  if (auto pattern = pattern_rule(grammar, branch, place, true)) return pattern;
  const Counts length(branch, "minLength", "maxLength", place);
  if (length.is_empty()) return std::nullopt;
  const std::string text = repeated(kBareCharacter, length.least, length.least) + " " + kBareCharacter + "*";
  return length.most ? grammar.shortened_rule(text, *length.most) : grammar.rule(text);
}

}  // namespace yoke

#include "checkpoint/dialects/module_names.h"

#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

#include "base/error.h"

namespace yoke {
namespace {

std::string_view without_wrappers(std::string_view name) {
  while (name.starts_with("model.") || name.starts_with("language_model.")) name.remove_prefix(name.find('.') + 1);
  return name;
}

std::shared_ptr<void> compile(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE place = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(), PCRE2_ANCHORED,
                                   &error, &place, nullptr);
  if (code == nullptr) fail("the quantisation config's pattern re:{} is malformed at offset {}", expression, place);
  return {code, pcre2_code_free};
}

bool is_match(const std::shared_ptr<void>& expression, std::string_view name) {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(pcre2_match_data_create(1, nullptr),
                                                                            pcre2_match_data_free);
  const int result = pcre2_match(static_cast<pcre2_code*>(expression.get()), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                 name.size(), 0, 0, data.get(), nullptr);
  if (result < PCRE2_ERROR_NOMATCH) fail("a pattern in the quantisation config is too costly to match with {}", name);
  return result >= 0;
}

}  // namespace

std::string_view module_of(std::string_view tensor) {
  return tensor.ends_with(".weight") ? tensor.substr(0, tensor.rfind('.')) : tensor;
}

std::string canonical_module(std::string_view module) {
  std::string name(without_wrappers(module));
  constexpr std::string_view kStacked = ".switch_mlp.", kExperts = ".experts.", kFused = "gate_up_proj";
  if (const size_t at = name.find(kStacked); at != std::string::npos) name.replace(at, kStacked.size(), kExperts);
  if (const size_t at = name.find(kExperts); at != std::string::npos) {
    const size_t number = at + kExperts.size(), end = name.find_first_not_of("0123456789", number);
    if (end != std::string::npos && name[end] == '.') name.erase(number, end + 1 - number);
  }
  if (name.ends_with(kFused)) name.replace(name.size() - kFused.size(), kFused.size(), "gate_proj");
  return name;
}

void ModulePatterns::add(const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    const std::string run = fmt::format(".{}{}", without_wrappers(pattern), pattern.ends_with('.') ? "" : ".");
    if (pattern.starts_with("re:")) {
      expressions_.push_back(compile(std::string_view(pattern).substr(3)));
    } else if (pattern.find('*') != std::string::npos) {
      globs_.push_back("*" + run + "*");
    } else {
      runs_.push_back(run);
    }
  }
}

bool ModulePatterns::matches(std::string_view module) const {
  const std::string dotted = fmt::format(".{}.", module);
  return std::ranges::any_of(runs_, [&](const auto& run) { return dotted.find(run) != std::string::npos; }) ||
         std::ranges::any_of(globs_, [&](const auto& glob) { return fnmatch(glob.c_str(), dotted.c_str(), 0) == 0; }) ||
         std::ranges::any_of(expressions_, [&](const auto& expression) { return is_match(expression, module); });
}

}  // namespace yoke

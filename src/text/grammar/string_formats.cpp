#include "text/grammar/string_formats.h"

#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "base/error.h"

namespace yoke {
namespace {

std::map<std::string, std::string> format_patterns() {
  const std::string leap_year = R"([12]\d(0[48]|[2468][048]|[13579][26])|2000)";
  const std::string date = R"(([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|)"
                           R"((0[13578]|1[02])-31)|()" +
                           leap_year + ")-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = minute + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + minute + ")";
  const std::string hours = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::string label = "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*", host = label + R"((\.)" + label + ")*";
  const std::string word = "[a-zA-Z0-9_%+-]+", octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string in_uri = "([a-zA-Z0-9._~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*";
  return {{"date", date},
          {"time", time},
          {"date-time", date + "T" + time},
          {"duration", R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + hours + ")?|" + hours + R"(|\d+W))"},
          {"email", word + R"((\.)" + word + ")*@" + host},
          {"hostname", host},
          {"ipv4", octet + R"((\.)" + octet + "){3}"},
          {"ipv6", "[0-9a-fA-F]{1,4}(:[0-9a-fA-F]{1,4}){7}"},
          {"uri", "[a-z][a-z0-9+.-]*://" + host + R"((:\d{1,5})?([/?])" + in_uri + ")?(#" + in_uri + ")?"},
          {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"}};
}

}  // namespace

std::string pattern_of_format(const std::string& format) {
  static const std::map<std::string, std::string> kPatterns = format_patterns();
  const auto found = kPatterns.find(format);
  if (found == kPatterns.end()) {
    fail<UsageError>("the format '{:.80}' cannot be enforced: remove it, or use one of {}", format,
                     fmt::join(std::views::keys(kPatterns), ", "));
  }
  return "^" + found->second + "$";
}

}  // namespace yoke

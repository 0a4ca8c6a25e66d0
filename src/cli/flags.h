// The flags of one command. This wraps CLI11, whose header is too slow to include in every command.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace yoke::cli {

// Ends a command that has printed all that it has to print, with an error in the log and a status of its choice.
class ReportedFailure : public Error {
 public:
  ReportedFailure(const std::string& message, int status) : Error(message), status_(status) {}

  int status() const { return status_; }

 private:
  int status_;
};

class Flags {
 public:
  using Setter = std::function<void(const std::string& value)>;

  Flags(const std::string& command, const std::string& description);
  ~Flags();

  // The heading in the help of the flags added next.
  void section(std::string heading) { section_ = std::move(heading); }
  void examples(const std::string& text);

  // `names` is like "-p,--prompt". A setter throws UsageError, and is called for each time that the flag is given.
  void add(const std::string& names, const std::string& placeholder, const std::string& help, Setter set);
  // The same, for a flag followed by one value or more.
  void add_list(const std::string& names, const std::string& placeholder, const std::string& help, Setter add_item);
  void add_switch(const std::string& names, bool& target, const std::string& help);
  void add_text(const std::string& names, const std::string& placeholder, std::string& target, const std::string& help);
  void add_count(const std::string& names, size_t& target, size_t least, size_t most, const std::string& help);
  void add_number(const std::string& names, float& target, const std::string& help);

  // False if the help was asked for, and printed. Throws UsageError.
  bool parse(const std::vector<std::string>& typed);

 private:
  CLI::Option* add_option(const std::string& names, const std::string& placeholder, const std::string& help,
                          Setter set);
  void refuse_if_mistyped(const std::string& name) const;
  std::vector<std::string> set_values_aside(const std::vector<std::string>& arguments);

  std::unique_ptr<CLI::App> app_;
  std::set<const CLI::Option*> list_options_;
  std::vector<std::string> values_;
  std::string section_ = "Options";
};

// Such as "; did you mean --nodes?", or nothing if none of the `names` is near.
std::string suggestion_for(std::string_view typed, const std::vector<std::string>& names);

// These throw UsageError.
uint64_t parse_count(std::string_view text, uint64_t least, uint64_t most);
double parse_number(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

}  // namespace yoke::cli

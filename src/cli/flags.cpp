#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/error.h"
#include "base/numbers.h"
#include "cli/io.h"

namespace yoke::cli {
namespace {

template <class T>
bool parse_whole_text(std::string_view text, T& value) {
  const auto [end, error] = read_number(text, value);
  return error == std::errc() && end == text.data() + text.size();
}

// How many letters must be added, dropped, changed or swapped with a neighbour.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector table(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = table[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      least =
          std::min({table[i - 1][j] + 1, table[i][j - 1] + 1, table[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        least = std::min(least, table[i - 2][j - 2] + 1);
    }
  }
  return table.back().back();
}

}  // namespace

std::string suggestion_for(std::string_view typed, const std::vector<std::string>& names) {
  constexpr size_t kLongestName = 64, kShortestBeginning = 5;
  if (typed.size() > kLongestName) return "";
  const auto distance = [&](const std::string& name) {
    return typed.size() >= kShortestBeginning && name.starts_with(typed) ? 1 : edit_distance(typed, name);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  return nearest != names.end() && distance(*nearest) <= (typed.size() + 1) / 4
             ? fmt::format("; did you mean {}?", *nearest)
             : "";
}

Flags::Flags(const std::string& command, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, "yoke " + command)) {
  app_->get_help_ptr()->group(section_);
  app_->get_formatter()->column_width(36);
  app_->get_formatter()->right_column_width(80);
  app_->get_formatter()->enable_footer_formatting(false);
}

Flags::~Flags() = default;

void Flags::examples(const std::string& text) { app_->footer("Examples:\n" + text); }

CLI::Option* Flags::add_option(const std::string& names, const std::string& placeholder, const std::string& help,
                               Setter set) {
  const auto set_all = [this, set = std::move(set),
                        name = names.substr(names.find("--"))](const CLI::results_t& indices) {
    try {
      for (const std::string& index : indices) set(values_.at(std::stoul(index)));
    } catch (const UsageError& error) {
      fail<UsageError>("{}: {}", name.substr(0, name.find(',')), error.what());
    }
    return true;
  };
  return app_->add_option(names, CLI::callback_t(set_all), help)->take_all()->option_text(placeholder)->group(section_);
}

void Flags::add(const std::string& names, const std::string& placeholder, const std::string& help, Setter set) {
  add_option(names, placeholder, help, std::move(set));
}

void Flags::add_list(const std::string& names, const std::string& placeholder, const std::string& help,
                     Setter add_item) {
  list_options_.insert(add_option(names, placeholder, help, std::move(add_item)));
}

void Flags::add_switch(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag_callback(names, [&target] { target = true; }, help)->group(section_);
}

void Flags::add_text(const std::string& names, const std::string& placeholder, std::string& target,
                     const std::string& help) {
  add(names, placeholder, help, [&target](const std::string& value) { target = value; });
}

void Flags::add_count(const std::string& names, size_t& target, size_t least, size_t most, const std::string& help) {
  add(names, "N", help, [&target, least, most](const std::string& value) { target = parse_count(value, least, most); });
}

void Flags::add_number(const std::string& names, float& target, const std::string& help) {
  add(names, "X", help, [&target](const std::string& value) { target = static_cast<float>(parse_number(value)); });
}

void Flags::refuse_if_mistyped(const std::string& name) const {
  std::vector<std::string> names;
  for (const CLI::Option* option : app_->get_options()) {
    for (const std::string& each : option->get_lnames()) names.push_back("--" + each);
  }
  const std::string suggestion = suggestion_for(name, names);
  if (!suggestion.empty()) fail<UsageError>("{} has no flag {}{}", app_->get_name(), name, suggestion);
}

// CLI11 gives meanings of its own to values such as "{}", "[a]" and the empty one, so it sees only their indices.
std::vector<std::string> Flags::set_values_aside(const std::vector<std::string>& arguments) {
  std::vector<std::string> rest;
  const auto set_aside = [&](std::string value) {
    rest.push_back(std::to_string(values_.size()));
    values_.push_back(std::move(value));
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    const bool is_long = argument.starts_with("--");
    const std::string name = argument.substr(0, is_long ? argument.find('=') : 2);
    const CLI::Option* option = name.starts_with('-') ? app_->get_option_no_throw(name) : nullptr;
    if (option == nullptr && is_long) refuse_if_mistyped(name);
    if (option == nullptr || option->get_items_expected_max() == 0) {
      // In a run of short switches, CLI11 would find a value that we have not.
      if (option != nullptr && !is_long && name != argument)
        fail<UsageError>("{} takes no value, but found '{}'", name, argument);
      rest.push_back(argument);
      continue;
    }
    rest.push_back(name);
    if (name != argument) {
      set_aside(argument.substr(name.size() + (is_long ? 1 : 0)));
    } else if (i + 1 < arguments.size()) {
      set_aside(arguments[++i]);
    }
    while (list_options_.contains(option) && i + 1 < arguments.size() && !arguments[i + 1].starts_with('-')) {
      rest.push_back(name);
      set_aside(arguments[++i]);
    }
  }
  return rest;
}

bool Flags::parse(const std::vector<std::string>& typed) {
  std::vector<std::string> arguments = set_values_aside(typed);
  std::ranges::reverse(arguments);
  try {
    app_->parse(arguments);
    return true;
  } catch (const CLI::CallForHelp&) {
    print(app_->help());
    return false;
  } catch (const CLI::ParseError& error) {
    fail<UsageError>("{}; see `{} --help`", error.what(), app_->get_name());
  }
}

uint64_t parse_count(std::string_view text, uint64_t least, uint64_t most) {
  uint64_t value = 0;
  if (!parse_whole_text(text, value) || value < least || value > most) {
    fail<UsageError>("found '{}'; expected a whole number from {} to {}", text, least, most);
  }
  return value;
}

double parse_number(std::string_view text) {
  double value = 0;
  if (!parse_whole_text(text.substr(text.starts_with('+') ? 1 : 0), value)) {
    fail<UsageError>("found '{}'; expected a number such as 0.7", text);
  }
  return value;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts = CLI::detail::split(std::string(text), separator);
  for (std::string& part : parts) CLI::detail::trim(part);
  return parts;
}

}  // namespace yoke::cli

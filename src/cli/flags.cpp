#include "cli/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace yoke::cli {
namespace {

CLI::Option* add_values(CLI::App& app, const std::string& names, const std::string& help, Flags::Setter set) {
  const auto set_all = [set = std::move(set), name = names.substr(names.find("--"))](const CLI::results_t& values) {
    try {
      std::ranges::for_each(values, set);
    } catch (const UsageError& error) {
      fail<UsageError>("{}: {}", name.substr(0, name.find(',')), error.what());
    }
    return true;
  };
  return app.add_option(names, CLI::callback_t(set_all), help)->take_all();
}

template <class T>
bool parse_whole_text(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

Flags::Flags(const std::string& command, const std::string& description)
    : app_(std::make_unique<CLI::App>(description, "yoke " + command)) {
  app_->get_help_ptr()->group(section_);
  app_->get_formatter()->column_width(36);
  app_->get_formatter()->right_column_width(80);
  app_->get_formatter()->enable_footer_formatting(false);
}

Flags::~Flags() = default;

void Flags::examples(const std::string& text) { app_->footer("Examples:\n" + text); }

void Flags::add(const std::string& names, const std::string& placeholder, const std::string& help, Setter set) {
  add_values(*app_, names, help, std::move(set))->option_text(placeholder)->group(section_);
}

void Flags::add_list(const std::string& names, const std::string& placeholder, const std::string& help,
                     Setter add_item) {
  add_values(*app_, names, help, std::move(add_item))->expected(1, -1)->option_text(placeholder)->group(section_);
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

bool Flags::parse(std::vector<std::string> arguments) {
  std::ranges::reverse(arguments);
  try {
    app_->parse(arguments);
    return true;
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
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

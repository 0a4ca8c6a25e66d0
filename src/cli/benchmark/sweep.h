// Turns a command line with lists into one command line for each run.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "cli/commands.h"

namespace yoke::cli::benchmark {

struct SweptRun {
  Arguments arguments;
  std::vector<std::pair<std::string, std::string>> settings;  // As in Result.
};

// Every combination of the listed values and of the layouts given. Without lists that is the command line itself.
// Throws UsageError.
std::vector<SweptRun> expand_sweep(const Arguments& arguments);

// The value with which a flag was last given, or `otherwise`.
std::string value_of(Arguments arguments, std::string_view flag, const std::string& otherwise);

}  // namespace yoke::cli::benchmark

// The forms in which results are written.
#pragma once

#include <span>
#include <string>

#include "base/json_fwd.h"
#include "cli/benchmark/result.h"

namespace yoke::cli::benchmark {

Json to_json(const Result& result);
std::string to_csv(std::span<const Result> results);
// Tables for a terminal.
std::string to_text(std::span<const Result> results);
// One page that needs no other file and runs no script.
std::string to_html(std::span<const Result> results);

}  // namespace yoke::cli::benchmark

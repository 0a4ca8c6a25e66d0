// Results for people: the tables that the terminal and the web page share.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/benchmark/result.h"

namespace yoke::cli::benchmark {

struct Table {
  std::string title;
  std::vector<std::string> headings;
  size_t text_columns = 0;  // The first so many; the others hold figures.
  // In a row with fewer cells than there are headings, the last one is a remark that takes the rest of the row.
  std::vector<std::vector<std::string>> rows;
};

// The speed, the nodes' time, their memory and, if any was measured, the energy.
std::vector<Table> make_tables(std::span<const Result> results);
// The sensors, and the results' notes, each once.
std::vector<std::string> collect_notes(std::span<const Result> results);

// With three significant digits or more, and no exponent.
std::string format_figure(double value);
// Control characters become spaces, and bytes that are not UTF-8 become U+FFFD.
std::string printable(std::string_view text);

}  // namespace yoke::cli::benchmark

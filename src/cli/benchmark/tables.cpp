#include "cli/benchmark/tables.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/byte_size.h"
#include "base/utf8.h"
#include "cli/benchmark/outputs.h"

namespace yoke::cli::benchmark {
namespace {

using Row = std::vector<std::string>;

constexpr const char* kAbsent = "-";

std::string or_absent(std::optional<double> value, double unit = 1) {
  return value ? format_figure(*value / unit) : kAbsent;
}

std::string percent(double part) { return fmt::format("{:.0f}%", part * 100); }

std::string with_spread(const Spread& spread) {
  if (spread.mean == 0) return kAbsent;
  return format_figure(spread.mean) + (spread.stdev ? fmt::format(" ±{:.1f}%", *spread.stdev / spread.mean * 100) : "");
}

Table speed_table(std::span<const Result> results) {
  Table table{"Speed",
              {"Run", "Set-up", "Prompt", "Reply", "Batch", "First token s", "Prefill tok/s", "Decode tok/s", "Memory"},
              2};
  for (const Result& result : results) {
    Row& row = table.rows.emplace_back(Row{std::to_string(table.rows.size() + 1), result.setup_label(),
                                           std::to_string(result.sizes.prompt), std::to_string(result.sizes.generated),
                                           std::to_string(result.sizes.batch)});
    if (!result.error.empty()) {
      row.push_back("not run: " + result.error);
      continue;
    }
    for (const auto figure : {&Timing::ttft_s, &Timing::prompt_tps, &Timing::generation_tps}) {
      row.push_back(with_spread(result.spread(figure)));
    }
    row.push_back(format_byte_size(result.peak_memory_bytes()));
  }
  return table;
}

// Calls visit(row, result, node), with a row that begins with the run and the node.
void for_each_node(std::span<const Result> results, const auto& visit) {
  for (size_t run = 0; run < results.size(); ++run) {
    for (size_t rank = 0; rank < results[run].nodes.size(); ++rank) {
      const NodeResult& node = results[run].nodes[rank];
      visit(Row{std::to_string(run + 1), fmt::format("{} ({})", rank, node.host)}, results[run], node);
    }
  }
}

Table time_table(std::span<const Result> results) {
  Table table{"Time", {"Run", "Node", "Phase", "Seconds", "Computing", "Exchanging", "Waiting", "Sent"}, 3};
  for_each_node(results, [&](const Row& start, const Result& result, const NodeResult& node) {
    for (size_t phase = 0; phase < kPhases && result.sizes.tokens_in(phase) != 0; ++phase) {
      const TimeSplit& split = node.phases[phase];
      const double total = split.total_s();
      Row& row = table.rows.emplace_back(start);
      row.insert(row.end(), {kPhaseNames[phase], format_figure(total), percent(split.computing_s / total),
                             node.hides_exchanges ? "in computing" : percent(split.exchanging_s / total),
                             percent(split.waiting_s / total),
                             node.hides_exchanges ? kAbsent : format_byte_size(std::llround(split.bytes_sent))});
    }
  });
  return table;
}

Table memory_table(std::span<const Result> results) {
  Table table{"Memory",
              {"Run", "Node", "Device", "Weights", "Cache", "Host peak", "On GPU", "Decode GB/s", "Most GB/s", "Share"},
              3};
  for_each_node(results, [&](Row row, const Result& /*result*/, const NodeResult& node) {
    const std::optional<double> share = node.bandwidth_share();
    row.insert(row.end(), {node.device, format_byte_size(node.weight_bytes), format_byte_size(node.cache_bytes),
                           format_byte_size(node.peak_memory_bytes),
                           node.device_memory_bytes ? format_byte_size(*node.device_memory_bytes) : kAbsent,
                           or_absent(node.read_bytes_per_s, 1e9), or_absent(node.bandwidth_bytes_per_s, 1e9),
                           share ? percent(*share) : kAbsent});
    table.rows.push_back(std::move(row));
  });
  return table;
}

Table energy_table(std::span<const Result> results) {
  Table table{"Energy", {"Run", "Node", "Joules", "Peak W", "Prefill J/tok", "Decode J/tok"}, 2};
  if (results.front().price_per_kwh) {
    table.headings.insert(table.headings.end(), {"Cost/M prefill", "Cost/M decode"});
  }
  const auto add_row = [&](Row row, const Result& result, const Energy& used) {
    if (!used.joules) return;
    row.insert(row.end(), {or_absent(used.joules), or_absent(used.peak_watts),
                           or_absent(result.joules_per_token(used, 0)), or_absent(result.joules_per_token(used, 1))});
    for (size_t phase = 0; phase < kPhases && result.price_per_kwh; ++phase) {
      row.push_back(or_absent(result.cost_per_million_tokens(used, phase)));
    }
    table.rows.push_back(std::move(row));
  };
  for_each_node(results, [&](Row row, const Result& result, const NodeResult& node) {
    if (result.nodes.size() > 1 && &node == &result.nodes.front()) add_row({row[0], "all"}, result, result.energy);
    const auto is_shared = [](const Energy::Sensor& sensor) { return sensor.ranks.size() > 1; };
    if (std::ranges::any_of(node.energy.sensors, is_shared)) row[1] += ", shared sensor";
    add_row(std::move(row), result, node.energy);
  });
  return table;
}

size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string render(const Table& table) {
  std::vector<Row> rows = {table.headings};
  rows.insert(rows.end(), table.rows.begin(), table.rows.end());
  std::vector<size_t> widths(table.headings.size());
  const auto is_remark = [&](const Row& row, size_t i) { return row.size() < widths.size() && i + 1 == row.size(); };
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = printable(row[i]);
      if (!is_remark(row, i)) widths[i] = std::max(widths[i], width_of(row[i]));
    }
  }
  std::string text = '\n' + table.title + '\n';
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(is_remark(row, i) ? 0 : widths[i] - width_of(row[i]), ' ');
      text += "  " + (i < table.text_columns ? row[i] + padding : padding + row[i]);
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::vector<Table> make_tables(std::span<const Result> results) {
  std::vector tables{speed_table(results), time_table(results), memory_table(results), energy_table(results)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

std::vector<std::string> collect_notes(std::span<const Result> results) {
  std::vector<std::pair<std::string, std::vector<size_t>>> runs_by_note;
  const auto add = [&](const std::string& note, size_t run) {
    auto found = std::ranges::find_if(runs_by_note, [&](const auto& entry) { return entry.first == note; });
    if (found == runs_by_note.end()) found = runs_by_note.insert(found, {note, {}});
    if (found->second.empty() || found->second.back() != run) found->second.push_back(run);
  };
  for (size_t run = 0; run < results.size(); ++run) {
    for (const NodeResult& node : results[run].nodes) {
      for (const Energy::Sensor& sensor : node.energy.sensors) {
        add(fmt::format("On {}, {} covers {}.", node.host, sensor.name, sensor.covers), run + 1);
      }
    }
    for (const std::string& note : results[run].notes) add(note, run + 1);
  }
  const size_t finished = std::ranges::count(results, "", &Result::error);
  std::vector<std::string> notes;
  notes.reserve(runs_by_note.size());
  for (const auto& [note, runs] : runs_by_note) {
    notes.push_back(runs.size() == finished ? note : fmt::format("Run {}: {}", fmt::join(runs, ", "), note));
  }
  return notes;
}

std::string format_figure(double value) {
  constexpr double kMostDecimals = 9;
  const double decimals = value > 0 ? std::clamp(2 - std::floor(std::log10(value)), 0.0, kMostDecimals) : 0;
  return fmt::format("{:.{}f}", value, static_cast<int>(decimals));
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Utf8Character next = decode_utf8(text);
    const bool is_control = next.code_point < 0x20 || (next.code_point >= 0x7F && next.code_point < 0xA0);
    append_utf8(result, is_control ? U' ' : next.code_point);
    text.remove_prefix(next.bytes);
  }
  return result;
}

std::string to_text(std::span<const Result> results) {
  std::string text;
  for (const Table& table : make_tables(results)) text += render(table);
  const std::vector<std::string> notes = collect_notes(results);
  if (!notes.empty()) text += '\n';
  for (const std::string& note : notes) text += printable(note) + '\n';
  return text;
}

}  // namespace yoke::cli::benchmark

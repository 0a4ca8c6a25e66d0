// Results for programs: JSON, and CSV made from it.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "cli/benchmark/outputs.h"
#include "cli/benchmark/tables.h"

namespace yoke::cli::benchmark {
namespace {

constexpr double kGiga = 1e9;
constexpr std::array<std::pair<const char*, double Timing::*>, 4> kFigures = {
    {{"ttft_s", &Timing::ttft_s},
     {"prompt_tps", &Timing::prompt_tps},
     {"generation_tps", &Timing::generation_tps},
     {"total_s", &Timing::total_s}}};

Json or_null(std::optional<double> value, double unit = 1) { return value ? Json(*value / unit) : Json(); }

void add_energy(Json& object, const Result& result, const Energy& used) {
  object["joules"] = or_null(used.joules);
  object["peak_watts"] = or_null(used.peak_watts);
  for (size_t phase = 0; phase < kPhases; ++phase) {
    Json& figures = object[kPhaseNames[phase]];
    figures["joules"] = or_null(used.phase_joules[phase]);
    figures["joules_per_token"] = or_null(result.joules_per_token(used, phase));
    figures["cost_per_million_tokens"] = or_null(result.cost_per_million_tokens(used, phase));
  }
  object["sensors"] = Json::array();
  for (const auto& [name, covers, ranks] : used.sensors) {
    object["sensors"].push_back({{"name", name}, {"covers", covers}, {"ranks", ranks}});
  }
}

Json node_record(const Result& result, size_t rank) {
  const NodeResult& node = result.nodes[rank];
  Json object = {{"rank", rank},
                 {"host", node.host},
                 {"device", node.device},
                 {"transport", node.transport},
                 {"layers", {node.layers.begin, node.layers.end}},
                 {"weight_bytes", node.weight_bytes},
                 {"cache_bytes", node.cache_bytes},
                 {"peak_memory_gb", static_cast<double>(node.peak_memory_bytes) / kGiga},
                 {"device_memory_gb", or_null(node.device_memory_bytes, kGiga)},
                 {"bytes_sent", node.bytes_sent},
                 {"expert_bytes_sent", node.expert_bytes_sent},
                 {"exchanges_count_as_computing", node.hides_exchanges},
                 {"read_gbs", or_null(node.read_bytes_per_s, kGiga)},
                 {"bandwidth_gbs", or_null(node.bandwidth_bytes_per_s, kGiga)},
                 {"bandwidth_share", or_null(node.bandwidth_share())}};
  const auto if_seen = [&](Json value) { return node.hides_exchanges ? Json() : std::move(value); };
  for (size_t phase = 0; phase < kPhases; ++phase) {
    const TimeSplit& split = node.phases[phase];
    object[kPhaseNames[phase]] = {{"computing_s", split.computing_s},
                                  {"exchanging_s", if_seen(split.exchanging_s)},
                                  {"waiting_s", split.waiting_s + (node.hides_exchanges ? split.exchanging_s : 0)},
                                  {"exchanges", if_seen(std::llround(split.exchanges))},
                                  {"bytes_sent", if_seen(std::llround(split.bytes_sent))}};
  }
  add_energy(object, result, node.energy);
  return object;
}

void add_timings(Json& object, const Result& result) {
  object["guessed_tokens"] = result.spread(&Timing::guessed_tokens).mean;
  object["accepted_tokens"] = result.spread(&Timing::accepted_tokens).mean;
  for (const auto& [name, figure] : kFigures) object[name] = result.spread(figure).mean;
  for (const auto& [name, figure] : kFigures) {
    const Spread spread = result.spread(figure);
    object["spread"][name] = {
        {"min", spread.min}, {"median", spread.median}, {"max", spread.max}, {"stdev", or_null(spread.stdev)}};
  }
  for (const Timing& trial : result.trials) {
    Json figures;
    for (const auto& [name, figure] : kFigures) figures[name] = trial.*figure;
    object["trials"].push_back(std::move(figures));
  }
}

// Text is always quoted, and gets an apostrophe where a spreadsheet would take it for a formula.
std::string csv_cell(const Json& value) {
  if (value.is_null()) return "";
  if (!value.is_string()) return dump_json(value);
  const std::string text = printable(value.get<std::string>());
  const size_t first = text.find_first_not_of(' ');
  std::string cell =
      first != std::string::npos && std::string_view("=+-@").find(text[first]) != std::string::npos ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

// Nested names are joined with "_". A list of notes or sensors becomes one text, and other lists are left out.
void flatten(const Json& object, const std::string& prefix, Json& row) {
  for (const auto& [name, value] : object.items()) {
    if (value.is_object()) {
      flatten(value, prefix + name + '_', row);
    } else if (name == "notes" || name == "sensors") {
      std::vector<std::string> texts;
      for (const Json& item : value) texts.push_back((item.is_object() ? item["name"] : item).get<std::string>());
      row[name] = fmt::to_string(fmt::join(texts, name == "notes" ? " " : "; "));
    } else if (name == "layers") {
      row["first_layer"] = value[0], row["end_layer"] = value[1];
    } else if (!value.is_array()) {
      row[prefix + name] = value;
    }
  }
}

}  // namespace

Json to_json(const Result& result) {
  Json object = {{"format_version", kFormatVersion},     {"model", result.model},
                 {"prompt_tokens", result.sizes.prompt}, {"generation_tokens", result.sizes.generated},
                 {"batch_size", result.sizes.batch},     {"swept", Json::object()}};
  for (const auto& [name, value] : result.settings) object["swept"][name] = value;
  if (result.share_of > 1) object["share_of"] = result.share_of;
  if (!result.error.empty()) {
    object["error"] = result.error;
    return object;
  }
  object.update({{"node_count", result.nodes.size()},
                 {"layout", result.layout()},
                 {"stages", result.stages},
                 {"step_tokens", result.step_tokens}});
  add_timings(object, result);
  object.update({{"bytes_per_token", result.bytes_per_token},
                 {"prefill_flops", result.prefill_flops},
                 {"peak_memory_gb", static_cast<double>(result.peak_memory_bytes()) / kGiga},
                 {"price_per_kwh", or_null(result.price_per_kwh)}});
  add_energy(object, result, result.energy);
  for (size_t rank = 0; rank < result.nodes.size(); ++rank) object["nodes"].push_back(node_record(result, rank));
  if (const auto& cost = result.hand_offs) {
    object["hand_offs"] = {{"per_step", cost->per_step},
                           {"decode_us_each", cost->decode_us_each},
                           {"prefill_s", cost->prefill_s},
                           {"ttft_s", cost->ttft_s},
                           {"generation_tps", cost->generation_tps}};
  }
  object["notes"] = result.notes;
  return object;
}

std::string to_csv(std::span<const Result> results) {
  std::vector<Json> rows;
  std::vector<std::string> columns = {"run", "scope"};
  const auto add_row = [&](size_t run, const char* scope, const Json& object) {
    Json& row = rows.emplace_back(Json{{"run", run + 1}, {"scope", scope}});
    flatten(object, "", row);
    row.emplace("error", nullptr);
    for (const auto& item : row.items()) {
      if (std::ranges::count(columns, item.key()) == 0) columns.push_back(item.key());
    }
  };
  for (size_t run = 0; run < results.size(); ++run) {
    const Json object = to_json(results[run]);
    add_row(run, "cluster", object);
    for (const Json& node : object.value("nodes", Json::array())) add_row(run, "node", node);
  }
  std::string text = fmt::format("{}\r\n", fmt::join(columns, ","));
  for (const Json& row : rows) {
    std::vector<std::string> cells(columns.size());
    std::ranges::transform(columns, cells.begin(),
                           [&](const std::string& name) { return csv_cell(row.value(name, Json())); });
    text += fmt::format("{}\r\n", fmt::join(cells, ","));
  }
  return text;
}

}  // namespace yoke::cli::benchmark

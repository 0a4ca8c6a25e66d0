// The report as a web page. Its charts are boxes with widths, so that their labels wrap and stay text.
#include <fmt/chrono.h>

#include <algorithm>
#include <functional>

#include "base/version.h"
#include "cli/benchmark/outputs.h"
#include "cli/benchmark/page_style.h"
#include "cli/benchmark/tables.h"

namespace yoke::cli::benchmark {
namespace {

std::string escape(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    html += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return html;
}

// `body` is HTML, and the others are text.
std::string section(std::string_view title, std::string_view caption, std::string_view body) {
  return fmt::format("<section><h2>{}</h2>{}\n{}</section>\n", escape(title),
                     caption.empty() ? "" : "<p>" + escape(caption) + "</p>", body);
}

std::string as_html(const Table& table) {
  const auto render_row = [&](const std::vector<std::string>& cells, std::string_view tag) {
    std::string html = "<tr>";
    for (size_t i = 0; i < cells.size(); ++i) {
      const size_t missing = i + 1 == cells.size() ? table.headings.size() - cells.size() : 0;
      std::string attributes = i < table.text_columns ? R"( class="text")" : "";
      if (missing != 0) attributes = fmt::format(R"( class="remark" colspan="{}")", missing + 1);
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, attributes, escape(cells[i]));
    }
    return html + "</tr>\n";
  };
  std::string html = R"(<div class="scroll"><table>)" + render_row(table.headings, "th");
  for (const auto& row : table.rows) html += render_row(row, "td");
  return html + "</table></div>";
}

// A figure by which set-ups are compared.
struct Measure {
  const char *title, *caption;
  bool is_higher_better;
  std::function<std::optional<Spread>(const Result&)> of;
};

Measure timed(const char* title, const char* caption, bool is_higher_better, double Timing::* figure) {
  return {title, caption, is_higher_better, [figure](const Result& result) {
            const Spread spread = result.error.empty() ? result.spread(figure) : Spread();
            return spread.mean > 0 ? std::optional(spread) : std::nullopt;
          }};
}

Measure metered(const char* title, size_t phase) {
  return {title, "Joules for each token, over all nodes; lower is better.", false, [phase](const Result& result) {
            const std::optional<double> joules = result.joules_per_token(result.energy, phase);
            return joules ? std::optional(Spread{.mean = *joules}) : std::nullopt;
          }};
}

std::vector<Sizes> distinct_sizes(std::span<const Result> results) {
  std::vector<Sizes> all;
  for (const Result& result : results) {
    if (std::ranges::count(all, result.sizes) == 0) all.push_back(result.sizes);
  }
  return all;
}

// The runs of one size, on a scale of their own. Nothing if none has the figure.
std::string draw_bars(std::span<const Result> results, Sizes sizes, const Measure& measure) {
  std::vector<std::pair<const Result*, std::optional<Spread>>> bars;
  std::vector<double> means;
  double scale = 0;
  for (const Result& result : results) {
    if (result.sizes != sizes) continue;
    const std::optional<Spread>& spread = bars.emplace_back(&result, measure.of(result)).second;
    if (!spread) continue;
    means.push_back(spread->mean);
    scale = std::max({scale, spread->mean, spread->max});
  }
  if (means.empty()) return "";
  std::string html = fmt::format("<h3>{}</h3>\n", escape(bars.front().first->sizes_label()));
  for (const auto& [result, spread] : bars) {
    html += fmt::format(R"(<div class="row"><span>{}</span>)", escape(result->setup_label()));
    if (!spread) {
      html += fmt::format("<span class=\"absent\">{}</span><span></span></div>\n",
                          result->error.empty() ? "not measured" : "not run");
      continue;
    }
    const double best = measure.is_higher_better ? std::ranges::max(means) : std::ranges::min(means);
    html += fmt::format(R"(<span class="track"><span class="bar{}" style="width:{:.1f}%"></span>)",
                        spread->mean == best ? " best" : "", spread->mean / scale * 100);
    if (spread->stdev) {
      html += fmt::format(R"(<span class="range" style="left:{:.1f}%;width:{:.1f}%"></span>)",
                          spread->min / scale * 100, (spread->max - spread->min) / scale * 100);
    }
    const double gain = measure.is_higher_better ? spread->mean / means.front() : means.front() / spread->mean;
    html += fmt::format("</span><span><b>{}</b>{}</span></div>\n", format_figure(spread->mean),
                        means.size() > 1 ? fmt::format(" <small>{:.2f}×</small>", gain) : "");
  }
  return html;
}

// Nothing if no run has the figure.
std::string draw_chart(std::span<const Result> results, const Measure& measure) {
  std::string html;
  for (const Sizes sizes : distinct_sizes(results)) html += draw_bars(results, sizes, measure);
  return html.empty() ? "" : section(measure.title, measure.caption, html);
}

// A row for each size and a column for each set-up. Nothing unless there are several of both.
std::string cross_table(std::span<const Result> results, const Measure& measure) {
  Table table{.headings = {"Prompt + reply"}, .text_columns = 1};
  for (const Result& result : results) {
    const std::string setup = result.setup_label();
    if (result.error.empty() && std::ranges::count(table.headings, setup) == 0) table.headings.push_back(setup);
  }
  for (const Sizes sizes : distinct_sizes(results)) {
    std::vector<std::string>& row = table.rows.emplace_back(table.headings.size(), "n/a");
    for (const Result& result : results) {
      if (result.sizes != sizes) continue;
      row[0] = result.sizes_label();
      const size_t column = std::ranges::find(table.headings, result.setup_label()) - table.headings.begin();
      if (const std::optional<Spread> spread = measure.of(result)) row[column] = format_figure(spread->mean);
    }
  }
  if (table.rows.size() < 2 || table.headings.size() < 3) return "";
  return section(measure.title, measure.caption, as_html(table));
}

std::string draw_time(std::span<const Result> results, size_t phase) {
  std::string html;
  for (size_t run = 0; run < results.size(); ++run) {
    const Result& result = results[run];
    if (!result.error.empty() || result.sizes.tokens_in(phase) == 0) continue;
    html += fmt::format("<h3>Run {}: {}</h3>\n", run + 1, escape(result.label()));
    for (size_t rank = 0; rank < result.nodes.size(); ++rank) {
      const TimeSplit& split = result.nodes[rank].phases[phase];
      html += fmt::format(R"(<div class="row"><span>node {}, {}</span><span class="track">)", rank,
                          escape(result.nodes[rank].host));
      for (const auto& [name, seconds] :
           {std::pair("computing", split.computing_s), std::pair("exchanging", split.exchanging_s),
            std::pair("waiting", split.waiting_s)}) {
        html += fmt::format(R"(<span class="{0}" style="width:{1:.1f}%" title="{0} {1:.0f}%"></span>)", name,
                            seconds / split.total_s() * 100);
      }
      html += fmt::format("</span><span><b>{:.0f}%</b> <small>computing</small></span></div>\n",
                          split.computing_s / split.total_s() * 100);
    }
  }
  constexpr std::string_view kKey = R"(<p><span class="key computing"></span>computing)"
                                    R"(<span class="key exchanging"></span>exchanging)"
                                    R"(<span class="key waiting"></span>waiting</p>)";
  if (html.empty()) return "";
  return section(fmt::format("Each node's time in {}", kPhaseNames[phase]), "", std::string(kKey) + html);
}

std::string side_by_side(const std::string& sections) { return R"(<div class="pair">)" + sections + "</div>\n"; }

std::string describe_method(std::span<const Result> results) {
  const size_t trials =
      std::ranges::max_element(results, {}, [](const Result& result) { return result.trials.size(); })->trials.size();
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  return fmt::format(
      "yoke {}, {:%Y-%m-%d %H:%M} UTC. Means of {} trial{} on random tokens, after one run to warm up. Whiskers span "
      "the trials, ± is their standard deviation, and × is the gain over a group's first bar.",
      version(), now, trials, trials == 1 ? "" : "s");
}

}  // namespace

std::string to_html(std::span<const Result> results) {
  const Measure first_token = timed("Time to first token", "Seconds; lower is better.", false, &Timing::ttft_s);
  const Measure decode =
      timed("Decode", "Tokens a second, over the batch; higher is better.", true, &Timing::generation_tps);
  std::string body = side_by_side(draw_chart(results, first_token) + draw_chart(results, decode));
  body += cross_table(results, first_token) + cross_table(results, decode);
  body += side_by_side(draw_chart(results, metered("Energy in prefill", 0)) +
                       draw_chart(results, metered("Energy in decode", 1)));
  body += side_by_side(draw_time(results, 0) + draw_time(results, 1));
  for (const Table& table : make_tables(results)) body += section(table.title, "", as_html(table));
  std::string notes;
  for (const std::string& note : collect_notes(results)) notes += "<li>" + escape(note) + "</li>\n";
  if (!notes.empty()) body += section("Notes", "", "<ul>" + notes + "</ul>");

  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}: yoke benchmark</title>
<style>{1}</style></head>
<body><header><h1>{0}</h1><p>{2}</p></header>
{3}</body></html>
)",
                     escape(results.front().model), kPageStyle, escape(describe_method(results)), body);
}

}  // namespace yoke::cli::benchmark

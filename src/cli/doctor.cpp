#include <fmt/ranges.h>

#include <algorithm>

#include "base/byte_size.h"
#include "base/file.h"
#include "base/json.h"
#include "base/platform.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/node_flags.h"
#include "cluster/checkup.h"
#include "cluster/link_summary.h"

namespace yoke::cli {
namespace {

std::string format_section(std::string_view heading, const Cells& rows) {
  return rows.empty() ? "" : fmt::format("{}\n{}\n", heading, align_columns(rows, "  "));
}

std::string format_list(std::string_view heading, const std::vector<std::string>& sentences) {
  return sentences.empty() ? "" : fmt::format("{}\n  - {}\n\n", heading, fmt::join(sentences, "\n  - "));
}

size_t threads_of(const NodeDescription& node) {
  return node.resources.threads != 0 ? node.resources.threads : node.useful_threads;
}

Cells node_table(const Checkup& checkup) {
  Cells rows = {{"", "machine", "device", "threads", "memory", "RDMA"}};
  for (const Node& node : checkup.nodes) {
    const NodeDescription& about = node.description;
    rows.push_back({std::to_string(rows.size() - 1), node.is_local() ? about.name + " (this one)" : node.label(),
                    about.arithmetic, std::to_string(threads_of(about)), format_byte_size(about.usable_memory()),
                    about.rdma_devices.empty() ? "none" : fmt::to_string(fmt::join(about.rdma_devices, ", "))});
  }
  return rows;
}

Cells speed_matrix(const Checkup& checkup) {
  if (checkup.sums.empty()) return {};
  const size_t side = checkup.nodes.size() + 1;
  Cells cells(side, std::vector<std::string>(side, "-"));
  cells[0][0] = "";
  for (size_t i = 1; i < side; ++i) cells[0][i] = cells[i][0] = std::to_string(i - 1);
  for (const Checkup::Pair& pair : checkup.pairs) {
    cells[pair.from + 1][pair.to + 1] = cells[pair.to + 1][pair.from + 1] =
        fmt::format("{}, {}", format_duration(pair.speed.latency_s), format_link_rate(pair.speed.bytes_per_s));
  }
  return cells;
}

Cells link_table(const Checkup& checkup) {
  Cells rows;
  for (const Checkup::Pair& pair : checkup.pairs) {
    const std::string ends = fmt::format("{} to {}", pair.from, pair.to);
    for (const LinkPath& cable : pair.link.cables) rows.push_back({ends, describe_path(cable)});
    if (!pair.link.relays.empty()) {
      rows.push_back({ends, fmt::format("relayed by node {}", fmt::join(pair.link.relays, " and node "))});
    }
    for (const LinkPath& path : pair.link.passed_over) {
      if (path.bytes_per_s != 0)
        rows.push_back({ends, fmt::format("not {}: {}", describe_path(path), path.why_unused)});
    }
  }
  return rows;
}

std::string format_report(const Checkup& checkup, const std::vector<std::string>& advice) {
  Cells sums;
  for (const Checkup::Sum& sum : checkup.sums)
    sums.push_back({format_byte_size(sum.bytes), format_duration(sum.seconds)});
  return format_section("Nodes", node_table(checkup)) + format_section("Latency and bandwidth", speed_matrix(checkup)) +
         format_section("Links", link_table(checkup)) + format_section("All-sums in FP32", sums) +
         format_list("Advice", advice) + format_list("Problems", checkup.problems) +
         (checkup.problems.empty() ? "Ready to run a model.\n" : "");
}

Json describe(const std::vector<LinkPath>& paths) {
  Json list = Json::array();
  for (const LinkPath& path : paths) {
    list.push_back({{"transport", path.transport},
                    {"from_device", path.local_device},
                    {"from_address", path.local_address},
                    {"to_device", path.remote_device},
                    {"to_address", path.remote_address},
                    {"latency_us", path.latency_s * 1e6},
                    {"gbs", path.bytes_per_s / 1e9}});
    if (!path.why_unused.empty()) list.back()["why_unused"] = path.why_unused;
  }
  return list;
}

Json describe(const Node& node, size_t rank) {
  const NodeDescription& about = node.description;
  return {{"rank", rank},
          {"host", about.name},
          {"address", node.is_local() ? Json() : Json(format_endpoint(node.route.back()))},
          {"release", about.release},
          {"device", about.arithmetic},
          {"threads", threads_of(about)},
          {"memory_gb", static_cast<double>(about.usable_memory()) / 1e9},
          {"rdma_devices", about.rdma_devices}};
}

Json describe(const Checkup& checkup, const std::vector<std::string>& advice) {
  Json nodes = Json::array(), links = Json::array(), sums = Json::array();
  for (const Node& node : checkup.nodes) nodes.push_back(describe(node, nodes.size()));
  for (const Checkup::Pair& pair : checkup.pairs) {
    links.push_back({{"from", pair.from},
                     {"to", pair.to},
                     {"transport", pair.link.cables.empty() ? "relayed" : pair.link.cables[0].transport},
                     {"latency_us", pair.speed.latency_s * 1e6},
                     {"gbs", pair.speed.bytes_per_s / 1e9},
                     {"cables", describe(pair.link.cables)},
                     {"passed_over", describe(pair.link.passed_over)},
                     {"relays", pair.link.relays}});
  }
  for (const Checkup::Sum& sum : checkup.sums) sums.push_back({{"bytes", sum.bytes}, {"us", sum.seconds * 1e6}});
  return {{"nodes", nodes}, {"links", links}, {"all_sums", sums}, {"advice", advice}, {"problems", checkup.problems}};
}

}  // namespace

void run_doctor(const Arguments& arguments) {
  Flags flags("doctor", "Checks the machines and their links, and says what is wrong.");
  bool json = false;
  std::string hostfile_path;
  flags.add_switch("--json", json, "Print one JSON object");
  flags.add_text("--output-hostfile,--output", "F", hostfile_path,
                 "Write a hostfile that starts the nodes found, over ssh");
  ClusterOptions options;
  const NodeFlags nodes(flags, options);
  flags.examples("  yoke doctor --discover --output-hostfile hosts.json\n  yoke doctor --peers 10.0.0.2,10.0.0.3");
  if (!flags.parse(arguments)) return;

  std::optional<OutputFile> hostfile;
  if (!hostfile_path.empty()) hostfile.emplace(hostfile_path);
  Survey survey = nodes.survey();
  for (Node& node : survey.nodes) node.description.resources.limit(options.threads, options.memory);
  Checkup checkup = examine(std::move(survey), options.transport, current_executable());
  if (nodes.discovers() && checkup.absentees.empty() && std::ranges::all_of(checkup.nodes, &Node::is_local)) {
    checkup.problems.emplace_back(kNothingDiscovered);
  }
  if (hostfile && !checkup.nodes.empty()) {
    hostfile->write(format_hostfile(hostfile_for(checkup, nodes.has_started_nodes())));
    hostfile->commit();
  }

  const std::vector<std::string> advice = advise(checkup);
  const std::string error = fmt::to_string(fmt::join(checkup.problems, ". Also, "));
  if (json) {
    Json report = describe(checkup, advice);
    if (!error.empty()) report["error"] = error;
    print_json(report);
  } else {
    print(format_report(checkup, advice));
  }
  if (!error.empty()) throw ReportedFailure(error, 1);
}

}  // namespace yoke::cli

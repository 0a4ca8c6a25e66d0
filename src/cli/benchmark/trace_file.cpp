#include "cli/benchmark/trace_file.h"

#include <cmath>

#include "base/json.h"

namespace yoke::cli::benchmark {
namespace {

// Whole nanoseconds, so that rounding cannot push an exchange out of its Step.
int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }
double microseconds(int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e3; }

std::string span_event(const TraceSpan& span, size_t process, double start) {
  using enum TraceSpan::Kind;
  constexpr std::array kNames = {"prefill", "decode", "all-sum", "all-gather", "post", "send", "receive"};
  if (span.kind > receive) fail("a control message is malformed");
  const bool is_step = span.kind == prefill || span.kind == decode;
  const int64_t begin = nanoseconds(span.begin - start), end = nanoseconds(span.end - start);
  return fmt::format(
      R"({{"ph":"X","pid":{0},"tid":{0},"cat":"{1}","name":"{2}","ts":{3:.3f},"dur":{4:.3f},"args":{{"{5}":{6}{7}}}}})",
      process, is_step ? "step" : "exchange", kNames[static_cast<size_t>(span.kind)], microseconds(begin),
      microseconds(end - begin), is_step ? "tokens" : "bytes", span.size,
      span.kind >= post ? fmt::format(R"(,"peer":{})", span.peer) : "");
}

std::string metadata_event(const char* name, size_t process, const Json& arguments) {
  return dump_json({{"ph", "M"}, {"pid", process}, {"tid", process}, {"name", name}, {"args", arguments}});
}

}  // namespace

TraceFile::TraceFile(const std::filesystem::path& path)
    : file_(path), unwritten_(R"({"displayTimeUnit":"ms","traceEvents":[)") {}

void TraceFile::write_event(std::string_view event) {
  constexpr size_t kPiece = 1 << 20;
  unwritten_.append(events_++ == 0 ? "\n" : ",\n").append(event);
  if (unwritten_.size() > kPiece) file_.write(std::exchange(unwritten_, {}));
}

void TraceFile::add(const Result& result, const Trial& trial) {
  const double start = trial.boundaries().front();
  for (size_t rank = 0; rank < trial.ranks.size(); ++rank) {
    const Account& account = trial.ranks[rank].account;
    const size_t process = ++processes_;
    const std::string name = fmt::format("node {} on {} ({})", rank, result.nodes[rank].host, result.label());
    write_event(metadata_event("process_name", process, {{"name", name}, {"clock_error_s", account.clock_error_s}}));
    write_event(metadata_event("process_sort_index", process, {{"sort_index", process}}));
    write_event(metadata_event("thread_name", process, {{"name", result.nodes[rank].device}}));
    for (const TraceSpan& span : account.trace) write_event(span_event(span, process, start));
    for (const EnergyTrack& track : account.energy) {
      for (size_t i = 1; i < std::min(track.moments.size(), track.joules.size()); ++i) {
        if (track.moments[i] <= start) continue;
        const double watts = (track.joules[i] - track.joules[i - 1]) / (track.moments[i] - track.moments[i - 1]);
        const double since = microseconds(nanoseconds(std::max(track.moments[i - 1] - start, 0.0)));
        write_event(dump_json(
            {{"ph", "C"}, {"pid", process}, {"name", track.name}, {"ts", since}, {"args", {{"watts", watts}}}}));
      }
    }
  }
}

void TraceFile::commit() {
  file_.write(fmt::format("{}\n],\"otherData\":{{\"format_version\":{}}}}}\n", unwritten_, kFormatVersion));
  file_.commit();
}

}  // namespace yoke::cli::benchmark

#include "server/metrics.h"

#include <fmt/format.h>

#include <algorithm>

namespace yoke::server {
namespace {

std::string heading(std::string_view name, std::string_view type, std::string_view help) {
  return fmt::format("# HELP yoke_{0} {2}\n# TYPE yoke_{0} {1}\n", name, type, help);
}

std::string render_engine(const Counters& engine, bool is_up) {
  struct Figure {
    std::string_view name;
    uint64_t value;
    std::string_view help;
  };
  const std::initializer_list<Figure> figures = {
      {"up", is_up ? 1U : 0U, "1 while tokens can be produced."},
      {"requests_running", engine.running_requests, "Requests in the batch."},
      {"requests_queued", engine.queued_requests, "Requests that wait for a slot or for memory."},
      {"requests_finished_total", engine.finished_requests, "Requests that reached a stop token or their limit."},
      {"requests_cancelled_total", engine.cancelled_requests, "Requests ended by a stop string or a disconnect."},
      {"requests_failed_total", engine.failed_requests, "Requests that failed after they were accepted."},
      {"requests_refused_total", engine.refused_requests, "Requests turned away by a full queue or an outage."},
      {"prompt_tokens_total", engine.prompt_tokens, "Prompt tokens, the cached ones included."},
      {"cached_tokens_total", engine.cached_tokens, "Prompt tokens found in the prefix cache."},
      {"prefilled_tokens_total", engine.prefilled_tokens, "Prompt tokens computed, also after a pre-emption."},
      {"generated_tokens_total", engine.generated_tokens, "Tokens sampled."},
      {"guessed_tokens_total", engine.guesses.checked, "Guesses that were checked."},
      {"accepted_tokens_total", engine.guesses.right, "Guesses that were right, and so saved a step each."},
      {"steps_total", engine.steps, "Steps sent to the nodes."},
      {"preemptions_total", engine.preemptions, "Running requests put back in the queue for lack of memory."},
      {"cache_evictions_total", engine.evictions, "Prefixes dropped from memory."},
      {"cache_prefixes", engine.cached_prefixes, "Prefixes in memory."},
      {"cache_capacity_tokens", engine.pages * kPageTokens, "Tokens that the cache has room for."},
      {"cache_used_tokens", engine.used_pages * kPageTokens, "Room held by running requests and cached prefixes."},
      {"cache_disk_bytes", engine.disk_bytes, "Size of the cache folder."},
      {"cache_disk_read_tokens_total", engine.disk_tokens_read, "Tokens restored from the cache folder."},
      {"cache_disk_written_bytes_total", engine.disk_bytes_written, "Bytes written to the cache folder."},
  };
  std::string text;
  for (const auto& [name, value, help] : figures) {
    text +=
        heading(name, name.ends_with("_total") ? "counter" : "gauge", help) + fmt::format("yoke_{} {}\n", name, value);
  }
  return text;
}

std::string render_faults(const ClusterStatus& cluster) {
  std::string text = heading("faults_total", "counter", "Faults of ranks, links and nodes.");
  for (size_t kind = 0; kind < kFaultKinds; ++kind) {
    text += fmt::format("yoke_faults_total{{kind=\"{}\"}} {}\n", name_of(static_cast<FaultKind>(kind)),
                        cluster.faults.at(kind));
  }
  using Member = ClusterStatus::Member;
  return text + heading("recoveries_total", "counter", "Times that the ranks were brought up again.") +
         fmt::format("yoke_recoveries_total {}\n", cluster.recoveries) +
         heading("recovery_seconds_total", "counter", "Time that this took, from the finding of the fault.") +
         fmt::format("yoke_recovery_seconds_total {}\n", cluster.recovering_s) +
         heading("nodes_lost", "gauge", "Nodes that cannot be used now.") +
         fmt::format("yoke_nodes_lost {}\n", std::ranges::count(cluster.members, Member::State::lost, &Member::state));
}

}  // namespace

void Metrics::count_response(std::string_view route, int status) {
  const std::scoped_lock lock(mutex_);
  ++responses_[{std::string(route), status}];
}

void Metrics::count_first_token(double seconds) {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < kBucketSeconds.size(); ++i) first_tokens_within_[i] += seconds <= kBucketSeconds[i] ? 1 : 0;
  ++first_tokens_;
  first_token_seconds_ += seconds;
}

std::string Metrics::render(const Counters& engine, const ClusterStatus& cluster, bool is_up) const {
  std::string text = render_engine(engine, is_up) + render_faults(cluster);
  const std::scoped_lock lock(mutex_);
  text += heading("http_responses_total", "counter", "Responses; 499 stands for a client that left.");
  for (const auto& [key, count] : responses_) {
    text += fmt::format("yoke_http_responses_total{{route=\"{}\",status=\"{}\"}} {}\n", key.first, key.second, count);
  }
  text += heading("first_token_seconds", "histogram", "Time from a request to its first token.");
  for (size_t i = 0; i < kBucketSeconds.size(); ++i) {
    text +=
        fmt::format("yoke_first_token_seconds_bucket{{le=\"{}\"}} {}\n", kBucketSeconds[i], first_tokens_within_[i]);
  }
  return text + fmt::format(
                    "yoke_first_token_seconds_bucket{{le=\"+Inf\"}} {0}\n"
                    "yoke_first_token_seconds_sum {1}\n"
                    "yoke_first_token_seconds_count {0}\n",
                    first_tokens_, first_token_seconds_);
}

}  // namespace yoke::server

#include "cluster/network/hosted_rank.h"

#include <atomic>

#include "cluster/local_rank.h"
#include "cluster/rank.h"

namespace yoke {

RankOutcome host_rank(Channel& head, const std::filesystem::path& program, const WeightStore& store) {
  Outbox to_head(head, encode(RankMessage(Heartbeat())));
  std::atomic<bool> is_dismissed = false;
  std::string problem;  // The listener's, until the rank has ended.
  LocalRank rank(program, rank_arguments(store), [&](RankMessage message) {
    to_head.post(encode(message));
    if (const auto* failure = std::get_if<Failure>(&message)) {
      // A rank whose peers were dismissed first may well complain.
      if (!is_dismissed && problem.empty()) problem = failure->message;
      to_head.finish();
    }
  });

  const std::string heartbeat = encode(HeadMessage(Heartbeat()));
  std::string bytes;
  Channel::Status status{};
  while ((status = head.receive(bytes, kSilenceLimit)) == Channel::Status::received) {
    if (bytes != heartbeat) rank.send(bytes);
  }
  is_dismissed = true;
  if (status == Channel::Status::silent) rank.kill();
  const int exit_status = rank.end();
  if (!problem.empty()) return {std::max(exit_status, 1), problem};
  if (status == Channel::Status::silent) return {1, fmt::format("the head was silent for {} s", kSilenceLimit.count())};
  return {};
}

}  // namespace yoke

#include "cluster/network/hosted_rank.h"

#include "cluster/local_rank.h"
#include "cluster/rank.h"

namespace yoke {

RankOutcome host_rank(Channel& head, const std::filesystem::path& program, const WeightStore& store,
                      std::atomic<bool>& has_head_left) {
  Outbox to_head(head, encode(RankMessage(Heartbeat())));
  std::string problem;  // The listener's, until the rank has ended.
  LocalRank rank(program, rank_arguments(store), [&](RankMessage message) {
    const auto* failure = std::get_if<Failure>(&message);
    // A rank whose peers were dismissed first may well complain. The news makes the head leave, so it goes last.
    if (failure != nullptr && !has_head_left && problem.empty()) problem = failure->message;
    to_head.post(encode(message));
    if (failure != nullptr) to_head.finish();
  });

  const std::string heartbeat = encode(HeadMessage(Heartbeat()));
  std::string bytes;
  Channel::Status status{};
  while ((status = head.receive(bytes, kSilenceLimit)) == Channel::Status::received) {
    if (bytes != heartbeat) rank.send(bytes);
  }
  has_head_left = true;
  if (status == Channel::Status::silent) {
    const std::string silence = fmt::format("the head was silent for {} s", kSilenceLimit.count());
    to_head.post(encode(Failure{"the node let go, as " + silence}));  // For a head that was only suspended.
    rank.kill();
    return {1, silence};
  }
  const int exit_status = rank.end();
  return problem.empty() ? RankOutcome() : RankOutcome{std::max(exit_status, 1), problem};
}

}  // namespace yoke

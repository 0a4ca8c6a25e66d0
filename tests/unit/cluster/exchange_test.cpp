// The control channel, and the samples that flow back through a pipeline.
#include <unistd.h>

#include <thread>

#include "cluster/channel.h"
#include "cluster/outbox.h"
#include "cluster/sample_feedback.h"
#include "unit/comm/ranks.h"
#include "unit/joining_thread.h"

namespace yoke {
namespace {

TEST(Channel, MessagesArriveWholeAndInOrderUntilItCloses) {
  auto [near, far] = Channel::make_socket_pair();
  Channel sender(std::move(near)), receiver(std::move(far));
  const std::vector<std::string> messages = {"a", "", std::string(17 << 20, 'x') + "end", "b"};
  const JoiningThread sending([&] {
    for (const std::string& message : messages) EXPECT_TRUE(sender.send(message));
    sender.finish_sending();
  });
  std::string found;
  for (const std::string& message : messages) {
    EXPECT_EQ(receiver.receive(found), Channel::Status::received);
    EXPECT_TRUE(found == message);
  }
  EXPECT_EQ(receiver.receive(found), Channel::Status::closed);
}

TEST(Channel, SilenceAndAPeerThatLeavesMidMessage) {
  auto [near, far] = Channel::make_socket_pair();
  Channel channel(std::move(near));
  std::string found;
  EXPECT_EQ(channel.receive(found, std::chrono::milliseconds(1)), Channel::Status::silent);
  const uint64_t claimed_size = UINT64_MAX;
  ASSERT_EQ(write(far.number(), &claimed_size, sizeof claimed_size), 8);
  far = Descriptor();
  EXPECT_EQ(channel.receive(found), Channel::Status::closed);
  EXPECT_FALSE(channel.send("anyone?"));
}

TEST(Outbox, PostingWaitsForNobodyAndKeepsTheOrder) {
  auto [near, far] = Channel::make_socket_pair();
  Channel sender(std::move(near)), receiver(std::move(far));
  Outbox outbox(sender);
  const auto message = [](size_t i) { return std::string(i % 10 == 9 ? 100'000 : 5, 'x') + std::to_string(i); };
  for (size_t i = 0; i < 500; ++i) outbox.post(message(i));  // Far more than the socket holds, with nobody reading.
  outbox.finish();
  std::string found;
  for (size_t i = 0; i < 500; ++i) {
    ASSERT_EQ(receiver.receive(found), Channel::Status::received);
    ASSERT_TRUE(found == message(i)) << i;
  }
  EXPECT_EQ(receiver.receive(found), Channel::Status::closed);
}

TEST(Outbox, BeatsWhenIdleAndGivesUpOnAPeerThatHasGone) {
  auto [near, far] = Channel::make_socket_pair();
  Channel sender(std::move(near)), receiver(std::move(far));
  Outbox outbox(sender, "beat");
  std::string found;
  EXPECT_EQ(receiver.receive(found), Channel::Status::received);
  EXPECT_EQ(found, "beat");
  outbox.post(std::string(20 << 20, 'x'));
  receiver.close();
  EXPECT_FALSE(outbox.await_room());
}

// At Step i, sequence s samples 10 * i + s. Sequence 1 goes unread for long stretches.
void run_feedback(Group& group, Range first_team, Range last_team) {
  SampleFeedback feedback(group, first_team, last_team, 2);
  const bool is_first = first_team.contains(group.rank()), is_last = last_team.contains(group.rank());
  for (TokenId i = 0; i <= 100; ++i) {
    Step step;
    StepResult result;
    for (const SequenceId id : {1U, 0U}) {
      const bool looks_back = i != 0 && i % 50 < (id == 0 ? 5 : 1);
      const TokenId token = looks_back ? kPreviousSample : 3;
      step.sequences.push_back(
          {.sequence = id, .tokens = {token}, .output = Output::sample, .conditions = {{.history = {4, token}}}});
      if (is_last) result.samples.push_back(10 * i + static_cast<TokenId>(id));
    }
    const Step sent = step;
    feedback.resolve(step);
    for (size_t k = 0; k < 2; ++k) {
      const TokenId token = sent.sequences[k].tokens[0];
      const TokenId real = token == 3 ? 3 : 10 * (i - 1) + static_cast<TokenId>(sent.sequences[k].sequence);
      EXPECT_EQ(step.sequences[k].tokens, std::vector{is_first || is_last ? real : token});
      EXPECT_EQ(step.sequences[k].conditions[0].history, (std::vector{4, is_last ? real : token}));
    }
    feedback.record(step, result);
  }
  Step last{{}, {{.tokens = {kPreviousSample}}}};
  feedback.resolve(last);
  EXPECT_EQ(last.sequences[0].tokens[0], is_first || is_last ? 1000 : kPreviousSample);
}

TEST(SampleFeedback, ThePreviousSampleReachesTheFirstStage) {
  for (const auto& teams :
       {std::pair<Range, Range>{{0, 2}, {0, 2}}, {{0, 1}, {2, 3}}, {{0, 2}, {2, 3}}, {{0, 1}, {1, 3}}}) {
    on_each(join(teams.second.end, Transport::automatic),
            [&](Group& group) { run_feedback(group, teams.first, teams.second); });
  }
}

}  // namespace
}  // namespace yoke

#include "cluster/sample_feedback.h"

#include <algorithm>

#include "program/share.h"

namespace yoke {

SampleFeedback::SampleFeedback(Group& group, Range first_team, Range last_team, size_t sequences)
    : group_(group), first_team_(first_team), last_team_(last_team), previous_(sequences), expected_count_(sequences) {}

void SampleFeedback::resolve(Step& step) {
  for (SequenceStep& sequence : step.sequences) {
    const auto fill_in = [&](std::vector<TokenId>& tokens) {
      for (TokenId& token : tokens) token = token == kPreviousSample ? previous_sample(sequence.sequence) : token;
    };
    const bool is_last = last_team_.contains(group_.rank());
    if (is_last || first_team_.contains(group_.rank())) fill_in(sequence.tokens);
    if (is_last && !sequence.conditions.empty()) fill_in(sequence.conditions[0].history);
  }
}

TokenId SampleFeedback::previous_sample(SequenceId sequence) {
  while (expected_count_[sequence] != 0) receive_oldest();
  return std::max(previous_[sequence], 0);  // After kNoToken the head drops the sequence, so any token will do.
}

void SampleFeedback::receive_oldest() {
  const std::vector<SequenceId>& sequences = expected_.front();
  std::vector<TokenId> samples(sequences.size());
  const size_t sender = Share::sender_for(group_.rank(), last_team_, first_team_);
  group_.wait(group_.start_receive(sender, Lane::samples, std::as_writable_bytes(std::span(samples))));
  for (size_t i = 0; i < samples.size(); ++i) {
    previous_[sequences[i]] = samples[i];
    --expected_count_[sequences[i]];
  }
  expected_.pop_front();
}

void SampleFeedback::record(const Step& step, StepResult& result) {
  pass_samples(step, result);
  if (!result.blocks.empty()) gather_blocks(result.blocks);
}

// Every rank has equally many. Each goes as its size and then its bytes, behind the activations of its Step.
void SampleFeedback::gather_blocks(std::vector<std::string>& blocks) {
  const size_t gatherer = last_team_.begin;
  if (group_.rank() != gatherer) {
    const auto send = [&](auto values) {
      group_.wait(group_.start_send(gatherer, Lane::activations, std::as_bytes(values)));
    };
    for (const std::string& block : blocks) {
      const uint64_t size = block.size();
      send(std::span(&size, 1));
      if (size != 0) send(std::span(block));
    }
    return;
  }
  std::vector<std::string> all;
  for (size_t rank = 0; rank < group_.size(); ++rank) {
    const auto receive = [&](auto values) {
      group_.wait(group_.start_receive(rank, Lane::activations, std::as_writable_bytes(values)));
    };
    for (std::string& own : blocks) {
      if (rank == gatherer) {
        all.push_back(std::move(own));
        continue;
      }
      uint64_t size = 0;
      receive(std::span(&size, 1));
      std::string& block = all.emplace_back(size, '\0');
      if (size != 0) receive(std::span(block));
    }
  }
  blocks = std::move(all);
}

// After guesses the head waits for the result, and sends a real token.
void SampleFeedback::pass_samples(const Step& step, const StepResult& result) {
  const bool is_last = last_team_.contains(group_.rank());
  std::vector<SequenceId> sampled;
  std::vector<TokenId> samples;
  for (size_t first = 0; const SequenceStep& sequence : step.sequences) {
    if (sequence.output == Output::sample) sampled.push_back(sequence.sequence);
    if (sequence.output == Output::sample && is_last) samples.push_back(result.samples[first]);
    first += sequence.sample_count();
  }
  if (sampled.empty()) return;

  if (is_last) {
    for (size_t i = 0; i < sampled.size(); ++i) previous_[sampled[i]] = samples[i];
    for (size_t rank = first_team_.begin; rank < first_team_.end && first_team_ != last_team_; ++rank) {
      if (Share::sender_for(rank, last_team_, first_team_) != group_.rank()) continue;
      group_.wait(group_.start_send(rank, Lane::samples, std::as_bytes(std::span(samples))));
    }
  } else if (first_team_.contains(group_.rank())) {
    for (const SequenceId sequence : sampled) ++expected_count_[sequence];
    expected_.push_back(std::move(sampled));
    // Samples that no Step asks for must not fill the transport's buffers and block the sender.
    constexpr size_t kMostUnread = 16;
    if (expected_.size() > kMostUnread) receive_oldest();
  }
}

}  // namespace yoke

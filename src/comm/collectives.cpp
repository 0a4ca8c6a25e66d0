#include "comm/collectives.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "comm/summation.h"

namespace yoke {
namespace {

// Up to here a sum is bound by latency, so one exchange of everything beats two exchanges of pieces.
constexpr size_t kLargestDirectSum = size_t{64} * 1024;  // Bytes.

template <class Value>
std::span<Value> scratch(std::vector<Value>& buffer, size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return std::span(buffer).first(count);
}

}  // namespace

template <class Outgoing, class Incoming>
void Collectives::post(Outgoing outgoing, Incoming incoming) {
  // Sending first is quickest: nothing is read before the wait, so the receives are in time. Each member starts with
  // its successor, so that they do not all queue at the same rank.
  for (size_t step = 1; step < team_.size(); ++step) {
    const size_t member = (self() + step) % team_.size();
    requests_.push_back(
        links_.start_send(team_.begin + member, Topic::collectives, purpose_, std::as_bytes(outgoing(member))));
  }
  for (size_t member = 0; member < team_.size(); ++member) {
    if (member == self()) continue;
    requests_.push_back(links_.start_receive(team_.begin + member, Topic::collectives, purpose_,
                                             std::as_writable_bytes(incoming(member))));
  }
}

template <class Value>
std::span<Value> Collectives::piece_of(std::span<Value> values, size_t member) const {
  if (round_ == Round::all_terms) return values;
  const Range range = even_piece(values.size(), member, team_.size());
  return values.subspan(range.begin, range.size());
}

template <class Value>
void Collectives::post_terms(std::span<Value> values, std::vector<Value>& inbox) {
  const size_t count = piece_of(values, self()).size();
  const std::span<Value> rows = scratch(inbox, team_.size() * count);
  post([&](size_t member) { return piece_of(values, member); },
       [&](size_t member) { return rows.subspan(member * count, count); });
}

template <class Value>
void Collectives::add_terms(std::span<Value> values, const std::vector<Value>& inbox) {
  const std::span<Value> own = piece_of(values, self());
  sum_rows(inbox.data(), team_.size(), self(), own);
  round_ = round_ == Round::all_terms ? Round::none : Round::pieces;
  if (round_ == Round::none) return;
  post([&](size_t /*member*/) { return own; }, [&](size_t member) { return piece_of(values, member); });
}

void Collectives::start_sum(Range team, std::span<float> values, SumPrecision precision) {
  require_member(team);
  if (team.size() == 1) return;
  const bool is_direct = values.size_bytes() <= kLargestDirectSum;
  const bool is_exact = is_direct || precision == SumPrecision::exact;
  team_ = team, values_ = values, round_ = is_direct ? Round::all_terms : Round::terms_of_pieces;
  purpose_ = {is_exact ? Operation::exact_sum : Operation::bf16_sum, values.size_bytes()};
  if (is_exact) return post_terms(values, fp32_inbox_);
  // Even the piece that stays here is rounded, so a sum does not depend on which member made it.
  const std::span<uint16_t> rounded = scratch(rounded_, values.size());
  round_to_bf16(values, rounded.data());
  post_terms(rounded, bf16_inbox_);
}

void Collectives::start_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets) {
  require_member(team);
  if (offsets.size() != team.size() + 1 || !std::ranges::is_sorted(offsets) || offsets.back() > bytes.size()) {
    fail("an all-gather was given offsets {}, expected {} that rise to at most {}", offsets, team.size() + 1,
         bytes.size());
  }
  team_ = team, round_ = Round::pieces, purpose_ = {Operation::gather, offsets.back() - offsets.front()};
  const auto piece = [&](size_t member) {
    return bytes.subspan(offsets[member], offsets[member + 1] - offsets[member]);
  };
  post([&](size_t /*member*/) { return piece(self()); }, piece);
}

void Collectives::end_round() {
  requests_.clear();
  if (round_ == Round::pieces) {
    if (rounds()) widen_from_bf16(rounded_.data(), values_);
    round_ = Round::none;
  } else if (rounds()) {
    add_terms(std::span(rounded_).first(values_.size()), bf16_inbox_);
  } else {
    add_terms(values_, fp32_inbox_);
  }
}

void Collectives::advance() {
  for (; round_ != Round::none; end_round()) {
    links_.test(requests_);
    if (!requests_.empty()) return;
  }
}

void Collectives::finish() {
  for (; round_ != Round::none; end_round()) links_.wait(requests_);
}

void Collectives::require_member(Range team) {
  links_.require_intact();
  if (!team.contains(links_.rank()) || team.end > links_.size()) {
    fail("rank {} of {} was given the team [{}, {}), expected ranks of the group that include it", links_.rank(),
         links_.size(), team.begin, team.end);
  }
}

}  // namespace yoke

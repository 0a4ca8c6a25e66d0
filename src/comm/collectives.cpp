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
void Collectives::exchange(Range team, Purpose purpose, Outgoing outgoing, Incoming incoming) {
  const size_t self = links_.rank() - team.begin;
  requests_.clear();
  // Sending first is quickest: nothing is read before the wait, so the receives are in time. Each member starts with
  // its successor, so that they do not all queue at the same rank.
  for (size_t step = 1; step < team.size(); ++step) {
    const size_t member = (self + step) % team.size();
    requests_.push_back(
        links_.start_send(team.begin + member, Topic::collectives, purpose, std::as_bytes(outgoing(member))));
  }
  for (size_t member = 0; member < team.size(); ++member) {
    if (member == self) continue;
    requests_.push_back(links_.start_receive(team.begin + member, Topic::collectives, purpose,
                                             std::as_writable_bytes(incoming(member))));
  }
  links_.wait(requests_);
}

template <class Value, class Piece>
void Collectives::reduce(Range team, Purpose purpose, Piece piece, std::vector<Value>& inbox) {
  const size_t self = links_.rank() - team.begin;
  const std::span<Value> own = piece(self);
  const std::span<Value> rows = scratch(inbox, team.size() * own.size());
  exchange(team, purpose, piece, [&](size_t member) { return rows.subspan(member * own.size(), own.size()); });
  sum_rows(rows.data(), team.size(), self, own);
}

template <class Piece>
void Collectives::gather(Range team, Purpose purpose, Piece piece) {
  exchange(team, purpose, [&](size_t /*member*/) { return piece(links_.rank() - team.begin); }, piece);
}

template <class Value>
void Collectives::sum_by_pieces(Range team, Purpose purpose, std::span<Value> values, std::vector<Value>& inbox) {
  const auto piece = [&](size_t member) {
    const Range range = even_piece(values.size(), member, team.size());
    return values.subspan(range.begin, range.size());
  };
  reduce(team, purpose, piece, inbox);
  gather(team, purpose, piece);
}

void Collectives::all_sum(Range team, std::span<float> values, SumPrecision precision) {
  require_member(team);
  if (team.size() == 1) return;
  const Purpose exact{Operation::exact_sum, values.size_bytes()};
  if (values.size_bytes() <= kLargestDirectSum) {
    reduce(team, exact, [&](size_t /*member*/) { return values; }, fp32_inbox_);
  } else if (precision == SumPrecision::exact) {
    sum_by_pieces(team, exact, values, fp32_inbox_);
  } else {
    // Even the piece that stays here is rounded, so a sum does not depend on which member made it.
    const std::span<uint16_t> rounded = scratch(rounded_, values.size());
    round_to_bf16(values, rounded.data());
    sum_by_pieces(team, {Operation::bf16_sum, values.size_bytes()}, rounded, bf16_inbox_);
    widen_from_bf16(rounded.data(), values);
  }
}

void Collectives::all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets) {
  require_member(team);
  if (offsets.size() != team.size() + 1 || !std::ranges::is_sorted(offsets) || offsets.back() > bytes.size()) {
    fail("an all-gather was given offsets {}, expected {} that rise to at most {}", offsets, team.size() + 1,
         bytes.size());
  }
  gather(team, {Operation::gather, offsets.back() - offsets.front()},
         [&](size_t member) { return bytes.subspan(offsets[member], offsets[member + 1] - offsets[member]); });
}

void Collectives::require_member(Range team) {
  links_.require_intact();
  if (!team.contains(links_.rank()) || team.end > links_.size()) {
    fail("rank {} of {} was given the team [{}, {}), expected ranks of the group that include it", links_.rank(),
         links_.size(), team.begin, team.end);
  }
}

}  // namespace yoke

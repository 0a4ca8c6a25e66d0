#pragma once

#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "base/wire.h"
#include "comm/group.h"

namespace yoke {

// Every rank's answer, in rank order. It may be anything that base/wire.h can write.
template <class Answer>
std::vector<Answer> ask_every_rank(Group& group, const Answer& own) {
  if (group.size() == 1) return {own};
  const Range all{0, group.size()};
  std::string own_bytes;
  wire::Writer{own_bytes}(own);

  std::vector<size_t> sizes(all.size(), own_bytes.size()), offsets(all.size() + 1);
  for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * sizeof(size_t);
  group.all_gather(all, std::as_writable_bytes(std::span(sizes)), offsets);
  std::partial_sum(sizes.begin(), sizes.end(), offsets.begin() + 1);
  std::string bytes(offsets.back(), '\0');
  bytes.replace(offsets[group.rank()], own_bytes.size(), own_bytes);
  group.all_gather(all, std::as_writable_bytes(std::span(bytes)), offsets);

  wire::Reader reader(bytes);
  std::vector<Answer> answers(all.size());
  for (Answer& answer : answers) reader(answer);
  return answers;
}

}  // namespace yoke

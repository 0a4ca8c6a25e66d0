#include "server/grammar_constraint.h"

#include <algorithm>
#include <future>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/platform.h"

namespace yoke::server {
namespace {

// Usual masks take under a millisecond, but those of an ambiguous pattern can take minutes. A reply gains time with
// each token, and may save some up.
constexpr Seconds kTimePerMask{0.25}, kMostTime{3};

// Empty if no token is allowed.
using Mask = std::vector<uint32_t>;

// XGrammar cannot be interrupted, so a mask that is late is left to finish on cores that nobody else wants.
std::optional<Mask> mask_within(const std::shared_ptr<GrammarMatcher>& matcher, Seconds patience) {
  std::packaged_task<Mask()> task([matcher] {
    Mask mask(matcher->mask_words());
    if (!matcher->fill_mask(mask)) mask.clear();
    return mask;
  });
  std::future<Mask> result = task.get_future();
  std::thread worker(std::move(task));
  const bool is_late = result.wait_for(patience) != std::future_status::ready;
  if (is_late) starve_thread(worker.native_handle());
  worker.detach();
  return is_late ? std::nullopt : std::optional(result.get());
}

}  // namespace

GrammarConstraint::GrammarConstraint(std::unique_ptr<GrammarMatcher> matcher)
    : matcher_(std::move(matcher)), allowance_(kMostTime) {}

bool GrammarConstraint::fill_mask(std::span<uint32_t> mask) {
  if (ends_after(accepted_)) return false;
  const Clock::time_point start = Clock::now();
  const std::optional<Mask> found = mask_within(matcher_, allowance_);
  if (!found) {
    fail(
        "the request's schema is too slow to enforce; give it fewer alternatives for one string, and no pattern that "
        "repeats a repetition");
  }
  allowance_ = std::min<Seconds>(allowance_ - (Clock::now() - start) + kTimePerMask, kMostTime);
  if (!found->empty()) {
    std::ranges::copy(*found, mask.begin());
    return true;
  }
  if (!matcher_->may_end()) return true;  // A dead end fails the request only if no guess has led to it.
  whole_length_ = accepted_;
  return false;
}

void GrammarConstraint::accept(TokenId token) {
  if (!ends_after(accepted_) && !matcher_->accept(token)) {
    fail("token {} was sampled although the required form forbids it", token);
  }
  ++accepted_;
}

void GrammarConstraint::roll_back(size_t count) {
  const size_t matched = std::min<size_t>(accepted_, whole_length_);
  accepted_ -= count;
  if (accepted_ >= matched) return;
  matcher_->roll_back(matched - accepted_);
  whole_length_ = SIZE_MAX;
}

}  // namespace yoke::server

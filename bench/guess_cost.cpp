// What a Step that checks three guesses costs, against a Step of one token, as one line of JSON. The last guess of each
// is rejected, so the next Step also moves the recurrent state on over the other two.
//
// Usage: yoke_guess_cost SHAPE CONTEXT [QUANTIZATION]
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/numbers.h"
#include "cluster/cluster.h"

namespace yoke {
namespace {

constexpr uint32_t kGuesses = 3, kKept = 2, kRounds = 9, kStepsInRound = 8;

class Timer {
 public:
  Timer(Deployment deployment, size_t context) : cluster_(std::move(deployment)) {
    const StepLimits& limits = cluster_.deployment().limits;
    std::vector<uint32_t> pages(divide_up(limits.context, kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    next_.cache_commands.emplace_back(AssignPages{.pages = std::move(pages)});
    while (position_ < context) run(std::min(limits.tokens, context - position_), 0);
  }

  // The mean of several Steps, after one that takes over from the other kind.
  double step_s(uint32_t guesses) {
    run(1, guesses);
    const Clock::time_point start = Clock::now();
    for (size_t i = 0; i < kStepsInRound; ++i) run(1, guesses);
    return seconds_since(start) / kStepsInRound;
  }

 private:
  void run(size_t certain, uint32_t guesses) {
    std::vector<TokenId> tokens(certain + guesses);
    std::iota(tokens.begin(), tokens.end(), position_ % 1000);
    next_.sequences.push_back({.position = position_,
                               .tokens = std::move(tokens),
                               .output = guesses == 0 ? Output::sample : Output::checks,
                               .guesses = guesses});
    cluster_.submit(std::exchange(next_, {}));
    cluster_.next_result();
    position_ += certain + (guesses == 0 ? 0 : kKept);
    if (guesses != 0) next_.kept_guesses = {{0, kKept}};
  }

  Cluster cluster_;
  Step next_;
  uint32_t position_ = 0;
};

void measure(std::string_view shape, size_t context, std::string quantization) {
  ModelSource source = locate_model(shape, true);
  source.quantization = std::move(quantization);
  const size_t room = context + size_t{kRounds} * (kStepsInRound + 1) * (2 + kGuesses);
  Timer timer(plan_deployment(source, {.speculation = {Speculation::Mode::lookup, kGuesses}}, {.max_context = room}),
              context);
  std::vector<double> plain, checking, ratios;
  for (size_t round = 0; round < kRounds; ++round) {
    plain.push_back(timer.step_s(0)), checking.push_back(timer.step_s(kGuesses));
    ratios.push_back(checking.back() / plain.back());
  }
  fmt::print(R"({{"one_token_s": {:.4g}, "four_tokens_s": {:.4g}, "ratio": {:.4g}}})"
             "\n",
             median(plain), median(checking), median(ratios));
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) try {
  if (argc < 3 || argc > 4) return fmt::print(stderr, "usage: yoke_guess_cost SHAPE CONTEXT [QUANTIZATION]\n"), 2;
  yoke::measure(argv[1], std::stoul(argv[2]), argc == 4 ? argv[3] : "");
} catch (const std::exception& error) {
  return std::fputs(error.what(), stderr), 1;
}

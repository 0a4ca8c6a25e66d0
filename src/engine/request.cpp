#include "engine/request.h"

#include <cmath>

#include "base/error.h"

namespace yoke {
namespace {

void check_range(std::string_view name, float value, float least, float most) {
  if (!(value >= least && value <= most)) fail<UsageError>("{} is {}; expected {} to {}", name, value, least, most);
}

}  // namespace

void check_tokens(const std::vector<TokenId>& tokens, size_t vocabulary) {
  for (const TokenId token : tokens) {
    if (token < 0 || static_cast<size_t>(token) >= vocabulary) {
      fail<UsageError>("token id {} is outside the model's vocabulary, 0 to {}", token, vocabulary - 1);
    }
  }
}

void Request::check(size_t vocabulary) const {
  if (prompt.empty()) fail<UsageError>("the prompt is empty; the model needs at least one token to continue");
  if (max_tokens == 0) fail<UsageError>("max-tokens is 0; expected at least 1");
  check_tokens(prompt, vocabulary);
  if (top_logprobs > kMostTopLogprobs) {
    fail<UsageError>("top-logprobs is {}; expected 0 to {}", *top_logprobs, kMostTopLogprobs);
  }
  check_range("the temperature", sampling.temperature, 0, 1000);
  check_range("top-p", sampling.top_p, 0, 1);
  check_range("min-p", sampling.min_p, 0, 1);
  check_range("the repetition penalty", sampling.repetition_penalty, 0.01F, 100);
  check_range("the presence penalty", sampling.presence_penalty, -100, 100);
  check_range("the frequency penalty", sampling.frequency_penalty, -100, 100);
  for (const auto& [token, bias] : sampling.logit_bias) {
    check_tokens({token}, vocabulary);
    if (std::isnan(bias) || bias > 1e6F)
      fail<UsageError>("the bias of token {} is {}; expected up to 1e6", token, bias);
  }
}

}  // namespace yoke

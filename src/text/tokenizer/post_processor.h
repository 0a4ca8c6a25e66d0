#pragma once

#include <vector>

#include "base/token.h"
#include "text/tokenizer/tokenizer_file.h"

namespace yoke {

// The tokens that surround a raw prompt.
struct PostProcessor {
  PostProcessor() = default;
  // Throws if it adds an id of `id_limit` or more.
  PostProcessor(const Setting& post_processor, size_t id_limit);

  std::vector<TokenId> before, after;
};

}  // namespace yoke

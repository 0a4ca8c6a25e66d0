#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "engine/engine.h"
#include "text/tokenizer/detokenizer.h"

namespace yoke {

struct Reply {
  std::string text;
  Completion completion;
  // Tokens a second. Decoding is timed over the intervals between samples, so it is 0 for a lone one.
  double prompt_tps = 0, generation_tps = 0;
};

// Generates for one request. `on_text`, if set, gets the reply in pieces of whole characters and returns whether to
// go on.
Reply generate_reply(Engine& engine, const Request& request, Detokenizer detokenizer,
                     const std::function<bool(std::string_view)>& on_text);

}  // namespace yoke

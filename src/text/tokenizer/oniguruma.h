#pragma once

#include <string>
#include <string_view>

namespace yoke {

// The patterns of a tokenizer.json are in Oniguruma's Ruby dialect. This rewrites one for PCRE2, and throws on a
// construct that PCRE2 might read differently.
std::string pcre2_from_oniguruma(std::string_view pattern);

}  // namespace yoke

#pragma once

#include <string>
#include <string_view>

#include "text/reply/reply_rules.h"

namespace yoke {

// The grammar of the replies that keep `rules`, in XGrammar's notation. ReplyParser reads each as the grammar means it.
std::string write_reply_grammar(const ReplyRules& rules);

// Whether a special token with this spelling is part of some format's markup. No other may appear in a reply.
bool is_markup_token(std::string_view spelling);

}  // namespace yoke

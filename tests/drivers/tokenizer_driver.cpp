// Usage: tokenizer_driver TOKENIZER_JSON < REQUESTS
//
// Answers a JSON array of requests with an array of results:
//   {"text": TEXT, "literal": [[BEGIN, END], ...], "add_special_tokens": BOOL}  ->  the ids
//   {"ids": [...], "continuation": BOOL}  ->  what each push() gave, and then finish()
//   {"find": SPELLING}                    ->  the id or null
//   {}                                    ->  the size
#include <fmt/format.h>

#include "base/error.h"
#include "base/json.h"
#include "base/utf8.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace yoke {
namespace {

Json encode(const Tokenizer& tokenizer, const Json& request) {
  MarkedText text{request["text"].get<std::string>()};
  for (const Json& range : request.value("literal", Json::array())) text.literal.push_back({range[0], range[1]});
  const std::vector<TokenId> ids = text.literal.empty() ? tokenizer.encode(text.text) : tokenizer.encode(text);
  return request.value("add_special_tokens", false) ? tokenizer.add_special_tokens(ids) : ids;
}

Json decode(const Tokenizer& tokenizer, const Json& request) {
  using enum Detokenizer::Start;
  Detokenizer detokenizer(tokenizer, request.value("continuation", false) ? continuation : new_text);
  std::vector<std::string> pieces;
  for (const Json& id : request["ids"]) pieces.push_back(detokenizer.push(id.get<TokenId>()));
  pieces.push_back(detokenizer.finish());
  for (const std::string& piece : pieces) require_utf8(piece, "a decoded piece");
  return pieces;
}

Json answer(const Tokenizer& tokenizer, const Json& request) {
  if (request.contains("text")) return encode(tokenizer, request);
  if (request.contains("ids")) return decode(tokenizer, request);
  if (!request.contains("find")) return tokenizer.size();
  const std::optional<TokenId> id = tokenizer.find(request["find"].get<std::string>());
  return id ? Json(*id) : Json();
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) {
  using namespace yoke;
  try {
    if (argc != 2) fail("usage: tokenizer_driver TOKENIZER_JSON < REQUESTS");
    const Tokenizer tokenizer = Tokenizer::from_file(argv[1]);
    Json results = Json::array();
    for (const Json& request : read_json_file("/dev/stdin")) results.push_back(answer(tokenizer, request));
    fmt::print("{}\n", dump_json(results));
    return 0;
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}

// Runs the chat adapter, the reply parser and the grammars for the Python tests, one line of JSON for each line of
// standard input.
// In:  {"folder": ..., "source": ..., "request": ...}, and optionally
//      "replies": [{"text": ..., "cut": bool}], which are parsed whole, byte by byte and in two pieces at every byte;
//      "grammar": {"tokenizer": path or "", "vocabulary": ..., "stops": [...], "texts": [...], "walks": count,
//                  "favourites": [text, ...]}, for texts to check and for random replies under the masks.
// Out: {"format", "prompt", "literal", "reasoning", "id", "replies", "constrained", "allowed", "walks"}, or
//      {"error": ..., "usage": bool}.
#include <algorithm>
#include <bit>
#include <map>
#include <random>

#include "base/error.h"
#include "base/json.h"
#include "json_lines.h"
#include "text/chat/chat_template.h"
#include "text/grammar/grammar.h"
#include "text/reply/chat_adapter.h"
#include "text/reply/reply_parser.h"
#include "text/tokenizer/detokenizer.h"

namespace yoke {
namespace {

using Ending = ReplyParser::Ending;
constexpr size_t kMaxWalkTokens = 1500;

ParsedReply parse(const ReplyRules& rules, const std::vector<std::string_view>& pieces, Ending ending) {
  ReplyParser parser(rules);
  ParsedReply reply;
  for (const std::string_view piece : pieces) {
    for (const ReplyEvent& event : parser.push(piece)) reply.add(event);
  }
  for (const ReplyEvent& event : parser.finish(ending)) reply.add(event);
  return reply;
}

Json describe(const ParsedReply& reply) {
  constexpr std::array kStates = {"whole", "malformed", "cut"};
  Json calls = Json::array();
  for (const ParsedReply::Call& call : reply.calls) {
    calls.push_back(
        {{"name", call.name}, {"arguments", call.arguments}, {"state", kStates[static_cast<int>(call.state)]}});
  }
  return {{"reasoning", reply.reasoning}, {"content", reply.content}, {"calls", calls}};
}

Json parse_every_way(const ReplyRules& rules, std::string_view text, Ending ending) {
  const ParsedReply whole = parse(rules, {text}, ending);
  std::vector<std::string_view> bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    bytes.push_back(text.substr(i, 1));
    if (parse(rules, {text.substr(0, i), text.substr(i)}, ending) != whole)
      fail("a cut at byte {} of {} matters", i, text);
  }
  if (parse(rules, bytes, ending) != whole) fail("{} is read otherwise byte by byte", text);
  return describe(whole);
}

class Walker {
 public:
  explicit Walker(const Json& job)
      : tokenizer_(job["tokenizer"].get<std::string>().empty()
                       ? Tokenizer::bytes()
                       : Tokenizer::from_file(job["tokenizer"].get<std::string>())),
        stops_(job["stops"].get<std::vector<TokenId>>()),
        compiler_(tokenizer_, job["vocabulary"].get<size_t>(), stops_) {}

  const GrammarCompiler& compiler() const { return compiler_; }

  bool allows(const ReplyRules& rules, const std::string& text) {
    const auto matcher = compiler_.compile(rules);
    std::vector<TokenId> tokens = tokenizer_.encode(text);
    tokens.push_back(stops_.at(0));
    return std::ranges::all_of(tokens, [&](TokenId token) { return fill(*matcher) && advance(*matcher, token); });
  }

  // Mixes random tokens with favourite texts, without which free text would never end.
  Json walk(const ReplyRules& rules, const Json& favourites) {
    const auto matcher = compiler_.compile(rules);
    Detokenizer detokenizer(tokenizer_, Detokenizer::Start::continuation);
    std::string text;
    std::vector<TokenId> planned;
    bool has_ended = false;
    for (size_t count = 0; count < kMaxWalkTokens && !has_ended; ++count) {
      if ((has_ended = !fill(*matcher))) break;
      if (planned.empty() && random_() % 3 == 0)
        planned = tokenizer_.encode(favourites[random_() % favourites.size()].get<std::string>());
      if (!planned.empty() && !is_allowed(planned[0])) planned.clear();
      const bool stops = planned.empty() && !stops_.empty() && is_allowed(stops_[0]) && random_() % 8 == 0;
      const TokenId token = stops ? stops_[0] : planned.empty() ? random_token() : planned[0];
      if (!planned.empty()) planned.erase(planned.begin());
      advance(*matcher, token);
      has_ended = std::ranges::count(stops_, token) > 0;
      if (!has_ended) text += detokenizer.push(token);
    }
    text += detokenizer.finish();
    Json result = describe(parse(rules, {text}, has_ended ? Ending::stop : Ending::cut));
    result.update({{"text", text}, {"ended", has_ended}});
    return result;
  }

 private:
  bool fill(GrammarMatcher& matcher) {
    mask_.resize(matcher.mask_words());
    return matcher.fill_mask(mask_);
  }

  bool is_allowed(TokenId token) const { return (mask_.at(token / 32) >> token % 32 & 1) != 0; }

  bool advance(GrammarMatcher& matcher, TokenId token) const {
    const bool is_accepted = matcher.accept(token);
    if (is_accepted != is_allowed(token)) fail("the mask and the matcher disagree about token {}", token);
    return is_accepted;
  }

  TokenId random_token() {
    size_t allowed = 0;
    for (const uint32_t word : mask_) allowed += std::popcount(word);
    size_t rank = random_() % allowed;
    TokenId token = 0;
    while (!is_allowed(token) || rank-- > 0) ++token;
    return token;
  }

  Tokenizer tokenizer_;
  std::vector<TokenId> stops_;
  GrammarCompiler compiler_;
  std::vector<uint32_t> mask_;
  std::mt19937_64 random_;
};

void run_grammar(const Json& job, const ReplyRules& rules, Json& result) {
  static std::map<std::string, Walker> walkers;
  const std::string model = dump_json({job["tokenizer"], job["vocabulary"], job["stops"]});
  Walker& walker = walkers.try_emplace(model, job).first->second;
  result["constrained"] = walker.compiler().compile(rules) != nullptr;
  for (const Json& text : job["texts"]) result["allowed"].push_back(walker.allows(rules, text.get<std::string>()));
  for (size_t i = 0; i < job["walks"]; ++i) result["walks"].push_back(walker.walk(rules, job["favourites"]));
}

const ChatAdapter& adapter_for(const std::string& folder, const std::string& source) {
  static std::map<std::string, ChatAdapter> adapters;
  if (const auto found = adapters.find(folder + source); found != adapters.end()) return found->second;
  const auto render = [chat = ChatTemplate::load(folder, source).value()](const Json& body) {
    return chat.render(body);
  };
  return adapters.try_emplace(folder + source, render).first->second;
}

Json run(const Json& job) {
  constexpr std::array kReasoning = {"possible", "opened", "closed"};
  const ChatAdapter& adapter = adapter_for(job["folder"].get<std::string>(), job["source"].get<std::string>());
  const auto [prompt, rules] = adapter.prepare(job["request"]);
  Json result = {{"format", adapter.format().describe()},
                 {"prompt", prompt.text},
                 {"literal", Json::array()},
                 {"reasoning", kReasoning[static_cast<int>(rules.reasoning)]},
                 {"id", new_call_id(adapter.format())}};
  for (const Range& range : prompt.literal) result["literal"].push_back({range.begin, range.end});
  for (const Json& reply : job.value("replies", Json::array())) {
    const Ending ending = reply["cut"] == true ? Ending::cut : Ending::stop;
    result["replies"].push_back(parse_every_way(rules, reply["text"].get<std::string>(), ending));
  }
  if (job.contains("grammar")) run_grammar(job["grammar"], rules, result);
  return result;
}

}  // namespace
}  // namespace yoke

int main() { yoke::answer_json_lines(yoke::run); }

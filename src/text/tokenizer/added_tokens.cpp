#include "text/tokenizer/added_tokens.h"

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace yoke {
namespace {

// Bounds the work of looking for added tokens at each byte of a text.
constexpr size_t kMaxAddedTokenBytes = 4096;

AddedToken read_token(const Setting& entry, const Normalizer& normalizer) {
  AddedToken token{.id = entry["id"].whole_number(),
                   .content = entry["content"].text(),
                   .special = entry["special"].flag(),
                   .normalized = entry["normalized"].flag(),
                   .single_word = entry["single_word"].flag(),
                   .lstrip = entry["lstrip"].flag(),
                   .rstrip = entry["rstrip"].flag()};
  TracedText spelling;
  spelling.append(token.content, kFromLiteral);
  if (token.normalized) spelling = normalizer.apply(spelling.view());
  if (spelling.text.size() > kMaxAddedTokenBytes) {
    entry["content"].refuse(fmt::format("a token within the limit of {} bytes", kMaxAddedTokenBytes));
  }
  token.prefix_bytes = std::min(spelling.origins.find(kFromLiteral), spelling.text.size());
  token.spelling = std::move(spelling.text);
  return token;
}

uint64_t edge(uint32_t node, char byte) { return uint64_t{node} << 8 | static_cast<uint8_t>(byte); }

bool touches_word(std::string_view text, Range range) {
  return ends_with_word_character(text.substr(0, range.begin)) || starts_with_word_character(text.substr(range.end));
}

}  // namespace

std::vector<AddedToken> read_added_tokens(const Setting& list, const Vocabulary& vocabulary,
                                          const Normalizer& normalizer) {
  std::vector<AddedToken> tokens;
  std::unordered_map<std::string, size_t> index_of;
  // The `tokenizers` library ignores the written ids and counts on from the vocabulary. Where the two disagree, there
  // is no telling which of them the model learned.
  auto next_id = static_cast<TokenId>(vocabulary.count());
  for (const Setting& entry : list.items()) {
    AddedToken token = read_token(entry, normalizer);
    if (token.content.empty()) continue;
    const auto [listed, is_new] = index_of.try_emplace(token.content, tokens.size());
    const std::optional<TokenId> known = is_new ? vocabulary.find(token.content) : tokens[listed->second].id;
    const TokenId id = known ? *known : next_id++;
    if (token.id != id) {
      entry["id"].refuse(fmt::format("{}, {} {}", id, known ? "the id that the file also gives to" : "the next id, for",
                                     quote(token.content)));
    }
    if (!known && !vocabulary.spelling(id).empty()) {
      entry["id"].refuse(fmt::format("a free id, but model.vocab gives it to {}", quote(vocabulary.spelling(id))));
    }
    if (is_new) tokens.emplace_back();
    tokens[listed->second] = std::move(token);
  }
  return tokens;
}

void AddedTokenFinder::add(const AddedToken& token) {
  if (token.spelling.empty()) return;
  first_bytes_[static_cast<uint8_t>(token.spelling[0])] = true;
  uint32_t node = 0;
  for (const char byte : token.spelling) {
    const auto [child, is_new] = children_.try_emplace(edge(node, byte), token_of_node_.size());
    if (is_new) token_of_node_.emplace_back();
    node = child->second;
  }
  token_of_node_[node] = tokens_.size();
  tokens_.push_back(token);
}

AddedTokenFinder::Match AddedTokenFinder::longest_match(TracedView input, size_t begin) const {
  Match longest;
  uint32_t node = 0;
  for (size_t end = begin; end < input.text.size();) {
    const auto child = children_.find(edge(node, input.text[end++]));
    if (child == children_.end()) break;
    node = child->second;
    if (!token_of_node_[node]) continue;
    const AddedToken& token = tokens_[*token_of_node_[node]];
    const Range content{begin + token.prefix_bytes, end};
    const size_t literal_bytes = token.special ? input.slice(content).count(kFromLiteral) : 0;
    // A special spelling that is only partly literal is no match at all, so that it cannot hide a real token.
    if (literal_bytes == 0 || literal_bytes == content.size()) longest = {&token, literal_bytes > 0};
  }
  return longest;
}

void AddedTokenFinder::split(TracedView input, std::vector<TokenId>& output,
                             const std::function<void(TracedView)>& on_text) const {
  const std::string_view text = input.text;
  size_t done = 0;
  size_t space_end = 0;  // Of the last run of white space measured, so that none is measured twice.
  for (size_t position = 0; position < text.size();) {
    const Match match = first_bytes_[static_cast<uint8_t>(text[position])] ? longest_match(input, position) : Match();
    if (match.token == nullptr) {
      ++position;
      continue;
    }
    const AddedToken& token = *match.token;
    Range range{position, position + token.spelling.size()};
    position = range.end;
    if (match.stays_text || (token.single_word && touches_word(text, range))) continue;
    if (token.lstrip) {
      range.begin = std::max(range.begin, done);
      range.begin -= trailing_white_space(text.substr(done, range.begin - done));
    }
    if (token.rstrip) {
      if (space_end <= range.end) space_end = range.end + leading_white_space(text.substr(range.end));
      range.end = space_end;
    }
    if (range.begin >= range.end) continue;  // It is white space that the token before has swallowed.
    if (done < range.begin) on_text(input.slice({done, range.begin}));
    output.push_back(token.id);
    done = range.end;
  }
  if (done < text.size()) on_text(input.slice({done, text.size()}));
}

}  // namespace yoke

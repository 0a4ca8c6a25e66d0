#include "text/jinja/token_stream.h"

#include <algorithm>

namespace yoke::jinja {

TokenStream::Level::Level(TokenStream& stream) : stream_(stream) {
  if (stream.depth_ == kMaxNesting) stream.refuse_nesting();
  ++stream.depth_;
}

const Token& TokenStream::peek(size_t ahead) const { return tokens_[std::min(position_ + ahead, tokens_.size() - 1)]; }

int TokenStream::previous_line() const { return tokens_[std::clamp<size_t>(position_, 1, tokens_.size()) - 1].line; }

bool TokenStream::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Token::Type::name || token.type == Token::Type::punctuation) && token.spelling.bytes == word;
}

const Token& TokenStream::take() {
  const Token& token = peek();
  ++position_;
  return token;
}

bool TokenStream::take_if(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void TokenStream::expect(std::string_view word) {
  if (!take_if(word)) refuse(fmt::format("'{}'", word));
}

const Token& TokenStream::expect_name() {
  if (!at(Token::Type::name)) refuse("a name");
  return take();
}

void TokenStream::expect_end_of_tag() {
  if (!at(Token::Type::end_tag)) refuse("the end of the tag");
  take();
}

void TokenStream::refuse(std::string_view expected) const {
  if (at(Token::Type::end_tag)) fail_at(line(), "expected {}, found the end of the tag", expected);
  fail_at(line(), "expected {}, found '{:.40}'", expected, peek().spelling.bytes);
}

void TokenStream::refuse_nesting() const {
  fail_at<LimitError>(line(), "the template nests deeper than the limit of {} levels", kMaxNesting);
}

}  // namespace yoke::jinja

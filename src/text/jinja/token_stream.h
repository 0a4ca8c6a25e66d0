#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/lexer.h"

namespace yoke::jinja {

// The parsers' place in the tokens. A `word` is the spelling of a name or of punctuation.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  // Counts one level of the parsers' recursion while it lives.
  class Level {
   public:
    explicit Level(TokenStream& stream);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --stream_.depth_; }

   private:
    TokenStream& stream_;
  };

  const Token& peek(size_t ahead = 0) const;
  int line() const { return peek().line; }
  int previous_line() const;
  bool at(Token::Type type) const { return peek().type == type; }
  bool at(std::string_view word, size_t ahead = 0) const;

  const Token& take();
  bool take_if(std::string_view word);
  void expect(std::string_view word);
  const Token& expect_name();
  void expect_end_of_tag();

  [[noreturn]] void refuse(std::string_view expected) const;
  [[noreturn]] void refuse_nesting() const;

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0, depth_ = 0;
};

}  // namespace yoke::jinja

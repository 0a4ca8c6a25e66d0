#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/syntax.h"
#include "text/jinja/token_stream.h"

namespace yoke::jinja {

// Recursive descent with Jinja's precedences, which differ from Python's: `~` binds tighter than `+`, a sign binds
// tighter than `**`, and `**` groups from the left.
class ExpressionParser {
 public:
  using Node = const Expression*;
  using SpecialReads = std::array<size_t, kSpecialNames.size()>;

  ExpressionParser(Syntax& syntax, TokenStream& tokens);

  Node expression();
  // One expression, or a tuple without brackets. Where `if` may follow as a keyword, conditionals are off.
  Node expressions(bool with_conditionals = true);
  // What is assigned to: a name or a tuple of targets, and in `set` also `namespace.name`.
  Node target(bool with_attributes);
  Node target_name();
  // The filters of a `set` or `filter` block. The first has no bar before it if `begun`.
  Node block_filters(bool begun);
  Node make_constant(const Value& value);

  // How often each special name has been read so far.
  const SpecialReads& special_reads() const { return special_reads_; }

 private:
  using Type = Expression::Type;
  using Nodes = std::vector<Node>;

  Expression* make(Type type, Nodes operands = {});
  Node make_variable(Text name);

  Node disjunction();
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(int precedence);
  Node joined();
  Node filtered();
  Node unary();
  Node primary();
  Node constant();
  Node parenthesized();
  Node display(Type type, std::string_view closing);
  Node postfix(Node node);
  Node subscript(Node object);
  Node filter(Node subject);
  Node test(Node subject);
  Nodes with_arguments(Node first);
  Node single_target(bool with_attributes);

  Syntax& syntax_;
  TokenStream& tokens_;
  std::unordered_map<std::string_view, Symbol> symbols_;
  SpecialReads special_reads_{};
};

}  // namespace yoke::jinja

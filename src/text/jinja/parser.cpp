// Parses statements, and leaves the expressions in them to ExpressionParser.
#include <algorithm>
#include <utility>

#include "text/jinja/expression_parser.h"

namespace yoke::jinja {
namespace {

class Parser {
 public:
  Parser(Syntax& syntax, std::string_view source)
      : syntax_(syntax), tokens_(tokenize(syntax.arena, source)), expressions_(syntax, tokens_) {}

  // Reads up to the end of the template, or through the name of the first tag that is one of `endings`.
  std::string_view statements(Block& block, std::initializer_list<std::string_view> endings) {
    for (;;) {
      const Token& token = tokens_.take();
      if (token.type == Token::Type::end_of_template) return {};
      if (token.type == Token::Type::begin_statement) {
        const std::string_view tag = tokens_.expect_name().spelling.bytes;
        if (std::find(endings.begin(), endings.end(), tag) != endings.end()) return tag;
        parse_tag(add(block, token), tag, endings);
        tokens_.expect_end_of_tag();
      } else if (token.type == Token::Type::begin_output) {
        add(block, token).value = expressions_.expressions();
        tokens_.expect_end_of_tag();
      } else {
        add(block, token).value = expressions_.make_constant(token.value);
      }
    }
  }

 private:
  using Type = Statement::Type;

  Statement& add(Block& block, const Token& token) {
    Statement& statement = syntax_.statements.emplace_back();
    statement.type = Type::output;
    statement.line = token.line;
    block.statements.push_back(&statement);
    return statement;
  }

  void parse_tag(Statement& statement, std::string_view tag, std::initializer_list<std::string_view> endings) {
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call(statement);
    if (tag == "filter") return parse_filter(statement);
    if (tag == "with") return parse_with(statement);
    if (tag == "generation") return parse_generation(statement);
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) fail_at(statement.line, "'{}' is outside a loop", tag);
      statement.type = tag == "break" ? Type::break_loop : Type::continue_loop;
      return;
    }
    if (endings.size() > 0 && (tag.starts_with("end") || tag == "else" || tag == "elif")) {
      fail_at(statement.line, "expected '{}', found '{:.80}'", *endings.begin(), tag);
    }
    fail_at(statement.line, "unknown or unsupported tag '{:.80}'", tag);
  }

  // The first of `endings` is the tag that closes `owner`.
  std::string_view body(const Statement& owner, Block& block, std::initializer_list<std::string_view> endings) {
    const TokenStream::Level level(tokens_);
    tokens_.take_if(":");
    tokens_.expect_end_of_tag();
    const std::string_view ending = statements(block, endings);
    if (ending.empty()) fail_at(owner.line, "this block is never closed with '{}'", *endings.begin());
    return ending;
  }

  // A body that `break` and `continue` cannot leave: that of a loop, or of something that is called.
  std::string_view enclosed_body(Statement& owner, std::initializer_list<std::string_view> endings) {
    const ExpressionParser::SpecialReads before = expressions_.special_reads();
    const bool was_in_loop = std::exchange(in_loop_, owner.type == Type::for_loop);
    const std::string_view ending = body(owner, owner.body, endings);
    in_loop_ = was_in_loop;
    for (size_t i = 0; i < before.size(); ++i) owner.body_reads[i] = expressions_.special_reads()[i] > before[i];
    return ending;
  }

  void parse_if(Statement& statement) {
    statement.type = Type::if_branches;
    std::string_view ending;
    do {
      Branch& branch = statement.branches.emplace_back();
      branch.condition = expressions_.expressions(false);
      ending = body(statement, branch.body, {"endif", "elif", "else"});
    } while (ending == "elif");
    if (ending == "else") body(statement, statement.branches.emplace_back().body, {"endif"});
  }

  void parse_for(Statement& statement) {
    statement.type = Type::for_loop;
    statement.target = expressions_.target(false);
    tokens_.expect("in");
    statement.value = expressions_.expressions(false);
    if (tokens_.take_if("if")) statement.condition = expressions_.expression();
    statement.recursive = tokens_.take_if("recursive");
    if (enclosed_body(statement, {"endfor", "else"}) == "else") body(statement, statement.otherwise, {"endfor"});
  }

  void parse_set(Statement& statement) {
    statement.target = expressions_.target(true);
    if (tokens_.take_if("=")) {
      statement.type = Type::set;
      statement.value = expressions_.expressions();
    } else {
      statement.type = Type::capture;
      statement.value = expressions_.block_filters(false);
      body(statement, statement.body, {"endset"});
    }
  }

  void parse_filter(Statement& statement) {
    statement.type = Type::capture;
    statement.value = expressions_.block_filters(true);
    body(statement, statement.body, {"endfilter"});
  }

  void parse_with(Statement& statement) {
    statement.type = Type::with;
    while (!tokens_.at(Token::Type::end_tag)) {
      if (!statement.assignments.empty()) tokens_.expect(",");
      const Expression* target = expressions_.target(false);
      tokens_.expect("=");
      statement.assignments.push_back({target, expressions_.expression()});
    }
    body(statement, statement.body, {"endwith"});
  }

  // transformers uses this tag to find the assistant's text for training. For us it is only a scope.
  void parse_generation(Statement& statement) {
    statement.type = Type::with;
    enclosed_body(statement, {"endgeneration"});
  }

  void parse_parameters(Statement& statement) {
    tokens_.expect("(");
    while (!tokens_.take_if(")")) {
      const bool needs_default = !statement.assignments.empty() && statement.assignments.back().value != nullptr;
      if (!statement.assignments.empty()) tokens_.expect(",");
      const Expression* name = expressions_.target_name();
      if (needs_default && !tokens_.at("=")) tokens_.refuse("a default, as the parameter before has one");
      statement.assignments.push_back({name, tokens_.take_if("=") ? expressions_.expression() : nullptr});
    }
  }

  void parse_macro(Statement& statement) {
    statement.type = Type::macro;
    statement.target = expressions_.target_name();
    parse_parameters(statement);
    enclosed_body(statement, {"endmacro"});
  }

  void parse_call(Statement& statement) {
    statement.type = Type::call_block;
    if (tokens_.at("(")) parse_parameters(statement);
    statement.value = expressions_.expression();
    if (statement.value->type != Expression::Type::call) fail_at(statement.line, "'call' needs the call of a macro");
    enclosed_body(statement, {"endcall"});
  }

  Syntax& syntax_;
  TokenStream tokens_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

void parse(Syntax& syntax, std::string_view source) { Parser(syntax, source).statements(syntax.root, {}); }

}  // namespace yoke::jinja

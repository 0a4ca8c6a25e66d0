#include "text/jinja/expression_parser.h"

#include <algorithm>
#include <optional>

namespace yoke::jinja {
namespace {

using Node = ExpressionParser::Node;

constexpr int kComparison = 0, kSum = 1, kProduct = 2, kPower = 3;

struct Infix {
  std::string_view word;
  Operator op;
  int precedence;
};

constexpr Infix kInfixes[] = {
    {"==", Operator::equal, kComparison},  {"!=", Operator::not_equal, kComparison},
    {"<", Operator::less, kComparison},    {"<=", Operator::less_equal, kComparison},
    {">", Operator::greater, kComparison}, {">=", Operator::greater_equal, kComparison},
    {"in", Operator::in, kComparison},     {"+", Operator::add, kSum},
    {"-", Operator::subtract, kSum},       {"*", Operator::multiply, kProduct},
    {"/", Operator::divide, kProduct},     {"//", Operator::floor_divide, kProduct},
    {"%", Operator::modulo, kProduct},     {"**", Operator::power, kPower},
};

std::optional<Operator> take_operator(TokenStream& tokens, int precedence) {
  for (const Infix& infix : kInfixes) {
    if (infix.precedence == precedence && tokens.take_if(infix.word)) return infix.op;
  }
  if (precedence != kComparison || !tokens.at("not") || !tokens.at("in", 1)) return std::nullopt;
  tokens.take();
  tokens.take();
  return Operator::not_in;
}

std::optional<Value> named_constant(std::string_view name) {
  if (name == "true" || name == "True") return Value::boolean(true);
  if (name == "false" || name == "False") return Value::boolean(false);
  if (name == "none" || name == "None") return Value::none();
  return std::nullopt;
}

}  // namespace

ExpressionParser::ExpressionParser(Syntax& syntax, TokenStream& tokens) : syntax_(syntax), tokens_(tokens) {
  for (const std::string_view name : kSpecialNames) {
    symbols_.emplace(name, syntax_.names.size());
    syntax_.names.push_back(name);
  }
}

Expression* ExpressionParser::make(Type type, Nodes operands) {
  Expression& node = syntax_.expressions.emplace_back();
  node.type = type;
  node.line = tokens_.previous_line();
  for (const Node operand : operands) node.height = std::max(node.height, operand->height + 1);
  // A long run of `+` or of filters makes a deep tree without any recursion here.
  if (node.height > kMaxNesting) tokens_.refuse_nesting();
  node.operands = std::move(operands);
  return &node;
}

Node ExpressionParser::make_constant(const Value& value) {
  Expression* node = make(Type::constant);
  node->value = value;
  return node;
}

Node ExpressionParser::make_variable(Text name) {
  const auto [entry, is_new] = symbols_.emplace(name.bytes, syntax_.names.size());
  if (is_new) syntax_.names.push_back(name.bytes);
  if (entry->second < special_reads_.size()) ++special_reads_[entry->second];
  Expression* node = make(Type::variable);
  node->name = name;
  node->symbol = entry->second;
  return node;
}

Node ExpressionParser::expressions(bool with_conditionals) {
  const auto item = [&] { return with_conditionals ? expression() : disjunction(); };
  const Node first = item();
  if (!tokens_.at(",")) return first;
  Nodes items = {first};
  while (tokens_.take_if(",") && !tokens_.at(Token::Type::end_tag) && !tokens_.at(")")) items.push_back(item());
  return make(Type::tuple, std::move(items));
}

Node ExpressionParser::expression() {
  const TokenStream::Level level(tokens_);
  Node node = disjunction();
  while (tokens_.take_if("if")) {
    const Node condition = disjunction();
    node = make(Type::conditional, {condition, node, tokens_.take_if("else") ? expression() : make_constant({})});
  }
  return node;
}

Node ExpressionParser::disjunction() {
  Node node = conjunction();
  while (tokens_.take_if("or")) node = make(Type::logical_or, {node, conjunction()});
  return node;
}

Node ExpressionParser::conjunction() {
  Node node = negation();
  while (tokens_.take_if("and")) node = make(Type::logical_and, {node, negation()});
  return node;
}

Node ExpressionParser::negation() {
  if (!tokens_.take_if("not")) return comparison();
  const TokenStream::Level level(tokens_);
  return make(Type::logical_not, {negation()});
}

Node ExpressionParser::comparison() {
  Nodes operands = {arithmetic(kSum)};
  while (const std::optional<Operator> op = take_operator(tokens_, kComparison)) {
    Expression* link = make(Type::link, {arithmetic(kSum)});
    link->op = *op;
    operands.push_back(link);
  }
  return operands.size() == 1 ? operands[0] : make(Type::chain, std::move(operands));
}

Node ExpressionParser::arithmetic(int precedence) {
  const auto operand = [&] {
    return precedence == kSum ? joined() : precedence == kProduct ? arithmetic(kPower) : filtered();
  };
  Node node = operand();
  while (const std::optional<Operator> op = take_operator(tokens_, precedence)) {
    Expression* binary = make(Type::binary, {node, operand()});
    binary->op = *op;
    node = binary;
  }
  return node;
}

Node ExpressionParser::joined() {
  Nodes pieces = {arithmetic(kProduct)};
  while (tokens_.take_if("~")) pieces.push_back(arithmetic(kProduct));
  return pieces.size() == 1 ? pieces[0] : make(Type::join, std::move(pieces));
}

Node ExpressionParser::filtered() {
  for (Node node = unary();;) {
    if (tokens_.take_if("|")) {
      node = filter(node);
    } else if (tokens_.take_if("is")) {
      node = tokens_.take_if("not") ? make(Type::logical_not, {test(node)}) : test(node);
    } else if (tokens_.at("(")) {
      node = make(Type::call, with_arguments(node));
    } else {
      return node;
    }
  }
}

Node ExpressionParser::unary() {
  const std::optional<Operator> op = take_operator(tokens_, kSum);
  if (!op) return postfix(primary());
  const TokenStream::Level level(tokens_);
  Expression* node = make(Type::sign, {unary()});
  node->op = *op;
  return node;
}

Node ExpressionParser::primary() {
  if (tokens_.at(Token::Type::constant)) return constant();
  if (tokens_.take_if("(")) return parenthesized();
  if (tokens_.take_if("[")) return display(Type::list, "]");
  if (tokens_.take_if("{")) return display(Type::dict, "}");
  if (!tokens_.at(Token::Type::name)) tokens_.refuse("an expression");
  const Text name = tokens_.take().spelling;
  const std::optional<Value> value = named_constant(name.bytes);
  return value ? make_constant(*value) : make_variable(name);
}

// Strings side by side are one string.
Node ExpressionParser::constant() {
  Value value = tokens_.take().value;
  while (value.is(Kind::string) && tokens_.at(Token::Type::constant) && tokens_.peek().value.is(Kind::string)) {
    value = Value::string(concatenate(syntax_.arena, value.as_text(), tokens_.take().value.as_text()));
  }
  return make_constant(value);
}

Node ExpressionParser::parenthesized() {
  const Node node = tokens_.at(")") ? make(Type::tuple) : expressions();
  tokens_.expect(")");
  return node;
}

Node ExpressionParser::display(Type type, std::string_view closing) {
  Nodes operands;
  while (!tokens_.at(closing)) {
    operands.push_back(expression());
    if (type == Type::dict) {
      tokens_.expect(":");
      operands.push_back(expression());
    }
    if (!tokens_.take_if(",")) break;
  }
  tokens_.expect(closing);
  return make(type, std::move(operands));
}

Node ExpressionParser::postfix(Node node) {
  for (;;) {
    if (tokens_.take_if("[")) {
      node = subscript(node);
      tokens_.expect("]");
    } else if (tokens_.at("(")) {
      node = make(Type::call, with_arguments(node));
    } else if (!tokens_.take_if(".")) {
      return node;
    } else if (tokens_.peek().value.is(Kind::integer)) {
      node = make(Type::item, {node, constant()});
    } else {
      Expression* attribute = make(Type::attribute, {node});
      attribute->name = tokens_.expect_name().spelling;
      node = attribute;
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  const auto bound = [&] { return tokens_.at(":") || tokens_.at("]") ? make_constant(Value::none()) : expression(); };
  const Node start = tokens_.at(":") ? bound() : expressions();
  if (!tokens_.take_if(":")) return make(Type::item, {object, start});
  const Node stop = bound();
  return make(Type::slice, {object, start, stop, tokens_.take_if(":") ? bound() : make_constant(Value::none())});
}

Node ExpressionParser::filter(Node subject) {
  const Token& name = tokens_.expect_name();
  Expression* node = make(Type::filter, tokens_.at("(") ? with_arguments(subject) : Nodes{subject});
  node->line = name.line;
  node->name = name.spelling;
  node->builtin = find_filter(name.spelling.bytes);
  return node;
}

Node ExpressionParser::test(Node subject) {
  const Token& name = tokens_.expect_name();
  Nodes operands = {subject};
  const bool at_argument_name =
      tokens_.at(Token::Type::name) && !tokens_.at("else") && !tokens_.at("or") && !tokens_.at("and");
  if (tokens_.at("(")) {
    operands = with_arguments(subject);
  } else if (tokens_.at("is")) {
    fail_at(tokens_.line(), "tests cannot be chained with 'is'");
  } else if (at_argument_name || tokens_.at(Token::Type::constant) || tokens_.at("[") || tokens_.at("{")) {
    operands.push_back(postfix(primary()));
  }
  Expression* node = make(Type::test, std::move(operands));
  node->line = name.line;
  node->name = name.spelling;
  node->builtin = find_test(name.spelling.bytes);
  return node;
}

ExpressionParser::Nodes ExpressionParser::with_arguments(Node first) {
  Nodes operands = {first};
  tokens_.expect("(");
  for (bool past_positional = false; !tokens_.at(")");) {
    const bool is_keyword = tokens_.at(Token::Type::name) && tokens_.at("=", 1);
    const bool is_positional = !is_keyword && !tokens_.at("*") && !tokens_.at("**");
    if (is_positional && past_positional) tokens_.refuse("an argument with a name");
    past_positional = !is_positional;
    if (is_positional) {
      operands.push_back(expression());
    } else {
      const Text name = tokens_.take().spelling;
      if (is_keyword) tokens_.take();
      const Type type = is_keyword ? Type::keyword : name.bytes == "*" ? Type::star : Type::double_star;
      Expression* argument = make(type, {expression()});
      argument->name = name;
      operands.push_back(argument);
    }
    if (!tokens_.take_if(",")) break;
  }
  tokens_.expect(")");
  return operands;
}

Node ExpressionParser::block_filters(bool begun) {
  Node node = make(Type::captured);
  while (std::exchange(begun, false) || tokens_.take_if("|")) node = filter(node);
  return node;
}

Node ExpressionParser::target_name() {
  if (tokens_.at(Token::Type::name) && named_constant(tokens_.peek().spelling.bytes)) tokens_.refuse("a variable");
  return make_variable(tokens_.expect_name().spelling);
}

Node ExpressionParser::single_target(bool with_attributes) {
  if (tokens_.take_if("(")) {
    const TokenStream::Level level(tokens_);
    const Node inner = target(false);
    tokens_.expect(")");
    return inner;
  }
  const Node variable = target_name();
  if (!with_attributes || !tokens_.take_if(".")) return variable;
  Expression* attribute = make(Type::attribute, {variable});
  attribute->name = tokens_.expect_name().spelling;
  return attribute;
}

Node ExpressionParser::target(bool with_attributes) {
  const Node first = single_target(with_attributes);
  if (!tokens_.at(",")) return first;
  Nodes items = {first};
  while (tokens_.take_if(",") && !tokens_.at(")")) items.push_back(single_target(with_attributes));
  return make(Type::tuple, std::move(items));
}

}  // namespace yoke::jinja

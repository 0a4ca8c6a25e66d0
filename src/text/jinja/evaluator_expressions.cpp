#include "text/jinja/access.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/printing.h"

namespace yoke::jinja {
namespace {

using Type = Expression::Type;

[[noreturn]] void refuse_call(const Value& callee, const Value& owner, std::string_view name) {
  if (is_mutating_method(owner, name)) fail("a template may not change {} with '{}'", owner.describe(), name);
  if (!owner.is(Kind::undefined) && callee.is(Kind::undefined)) fail("{} has no method '{}'", owner.describe(), name);
  callee.refuse("a macro or a function to call");
}

}  // namespace

Value Evaluator::evaluate(const Expression& node) {
  const Level level(*this, Level::Of::evaluation);
  switch (node.type) {
    case Type::constant:
      return node.value;
    case Type::variable:
      return evaluate_variable(node);
    case Type::captured:
      return captured_;
    case Type::list:
    case Type::tuple:
      return evaluate_sequence(node);
    case Type::dict:
      return evaluate_dict(node);
    case Type::attribute:
    case Type::item:
      return evaluate_access(node);
    case Type::slice:
      return evaluate_slice(node);
    case Type::call:
      return evaluate_call(node, nullptr);
    case Type::filter:
    case Type::test:
      return evaluate_builtin(node);
    case Type::sign:
      return evaluate_sign(node);
    case Type::logical_not:
    case Type::logical_and:
    case Type::logical_or:
    case Type::conditional:
      return evaluate_logic(node);
    case Type::binary:
      return evaluate_binary(node);
    case Type::join:
      return evaluate_join(node);
    case Type::chain:
      return evaluate_chain(node);
    case Type::keyword:
    case Type::star:
    case Type::double_star:
    case Type::link:
      break;  // Their parents know what to do with the one operand.
  }
  return evaluate(*node.operands[0]);
}

Value Evaluator::evaluate_variable(const Expression& node) {
  const Value value = variables_.get(node.symbol);
  return value.is(Kind::undefined) ? Value::undefined(node.name.bytes) : value;
}

Value Evaluator::evaluate_sequence(const Expression& node) {
  const std::span items = arena_.allocate<Value>(node.operands.size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = evaluate(*node.operands[i]);
  return Value::sequence(node.type == Type::list ? Kind::list : Kind::tuple, items);
}

Value Evaluator::evaluate_dict(const Expression& node) {
  Dict& dict = arena_.make<Dict>(arena_);
  for (size_t i = 0; i < node.operands.size(); i += 2) {
    const Value key = evaluate(*node.operands[i]);
    dict.set(key, evaluate(*node.operands[i + 1]));
  }
  return Value::dict(dict);
}

Value Evaluator::evaluate_access(const Expression& node) {
  const Value object = evaluate(*node.operands[0]);
  const Value key = node.type == Type::item ? evaluate(*node.operands[1]) : Value();
  line_ = node.line;
  return node.type == Type::item ? get_item(arena_, object, key) : get_attribute(arena_, object, node.name.bytes);
}

Value Evaluator::evaluate_slice(const Expression& node) {
  std::array<Value, 4> values;
  for (size_t i = 0; i < values.size(); ++i) values[i] = evaluate(*node.operands[i]);
  line_ = node.line;
  return get_slice(arena_, values[0], values[1], values[2], values[3]);
}

void Evaluator::add_arguments(const Expression& node, Call& call) {
  for (const Expression* argument : std::span(node.operands).subspan(1)) {
    const Value value = evaluate(*argument);
    if (argument->type == Type::keyword) {
      call.keywords.push_back({argument->name, value});
    } else if (argument->type == Type::star) {
      const Items items = iterate(arena_, value);
      arena_.step(4 * items.size());
      call.positional.insert(call.positional.end(), items.begin(), items.end());
    } else if (argument->type == Type::double_star) {
      if (!value.is(Kind::dict)) value.refuse("a dict after '**'");
      const Dict& dict = value.entries();
      arena_.step(4 * dict.size());
      for (size_t i = 0; i < dict.size(); ++i) call.keywords.push_back({dict.keys()[i].as_text(), dict.values()[i]});
    } else {
      call.positional.push_back(value);
    }
  }
  line_ = node.line;
}

Value Evaluator::evaluate_call(const Expression& node, const Keyword* extra) {
  const Expression& head = *node.operands[0];
  Call call{arena_, head.name.bytes};
  Builtin method = nullptr;
  Value callee;
  if (head.type == Type::attribute) {
    // Calling a method directly saves making an object of it.
    call.self = evaluate(*head.operands[0]);
    line_ = head.line;
    method = find_method(call.self, call.name);
    if (method == nullptr) callee = get_attribute(arena_, call.self, call.name);
  } else {
    callee = evaluate(head);
  }
  add_arguments(node, call);
  if (extra != nullptr) call.keywords.push_back(*extra);
  if (method != nullptr) return method(call);
  if (!callee.is(Kind::object)) refuse_call(callee, call.self, call.name);
  return callee.as_object().call(call);
}

Value Evaluator::evaluate_builtin(const Expression& node) {
  Call call{arena_, node.name.bytes, evaluate(*node.operands[0])};
  add_arguments(node, call);
  if (node.builtin == nullptr) fail("unknown {} '{:.80}'", node.type == Type::filter ? "filter" : "test", call.name);
  return node.builtin(call);
}

Value Evaluator::evaluate_sign(const Expression& node) {
  const Value number = evaluate(*node.operands[0]);
  line_ = node.line;
  const int sign = node.op == Operator::subtract ? -1 : 1;
  return number.is_integral() ? Value::integer(sign * number.as_integer()) : Value::real(sign * number.as_real());
}

Value Evaluator::evaluate_logic(const Expression& node) {
  const Value first = evaluate(*node.operands[0]);
  if (node.type == Type::logical_not) return Value::boolean(!first.is_true());
  if (node.type == Type::conditional) return evaluate(*node.operands[first.is_true() ? 1 : 2]);
  return first.is_true() == (node.type == Type::logical_or) ? first : evaluate(*node.operands[1]);
}

Value Evaluator::evaluate_binary(const Expression& node) {
  const Value left = evaluate(*node.operands[0]), right = evaluate(*node.operands[1]);
  line_ = node.line;
  return apply_operator(arena_, node.op, left, right);
}

Value Evaluator::evaluate_join(const Expression& node) {
  Text text;
  for (const Expression* piece : node.operands) text = concatenate(arena_, text, to_text(arena_, evaluate(*piece)));
  return Value::string(text);
}

Value Evaluator::evaluate_chain(const Expression& node) {
  Value left = evaluate(*node.operands[0]);
  for (const Expression* link : std::span(node.operands).subspan(1)) {
    const Value right = evaluate(*link->operands[0]);
    line_ = link->line;
    if (!apply_operator(arena_, link->op, left, right).is_true()) return Value::boolean(false);
    left = right;
  }
  return Value::boolean(true);
}

}  // namespace yoke::jinja

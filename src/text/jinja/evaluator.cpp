#include "text/jinja/evaluator.h"

#include "text/jinja/access.h"
#include "text/jinja/loop.h"
#include "text/jinja/macro.h"
#include "text/jinja/printing.h"

namespace yoke::jinja {
namespace {

// Bounds the stack, which calls and nesting that are each within their limit could still exhaust together. With clang
// a level takes up to 850 bytes, and macOS gives a thread 512 KB.
constexpr size_t kMaxEvaluationDepth = 4 * kMaxNesting;

std::vector<Value> resolve_globals(Arena& arena, const Syntax& syntax, const Dict& globals) {
  std::vector<Value> values;
  values.reserve(syntax.names.size());
  for (const std::string_view name : syntax.names) {
    const Value* given = globals.find(name);
    const Builtin function = find_function(name);
    values.push_back(given != nullptr ? *given : function != nullptr ? make_callable(arena, function, name) : Value());
  }
  return values;
}

}  // namespace

Evaluator::Evaluator(Arena& arena, const Syntax& syntax, const Dict& globals)
    : arena_(arena), variables_(arena, resolve_globals(arena, syntax, globals)) {}

Evaluator::Level::Level(Evaluator& evaluator, Of what)
    : depth_(what == Of::calls ? evaluator.call_depth_ : evaluator.evaluation_depth_) {
  if (what == Of::calls && depth_ == kMaxNesting) {
    fail<LimitError>("calls nest deeper than the limit of {} levels", kMaxNesting);
  }
  if (depth_ == kMaxEvaluationDepth) {
    fail<LimitError>("calls, blocks and expressions together nest deeper than the limit of {} levels", depth_);
  }
  evaluator.arena_.step();
  ++depth_;
}

Evaluator::Flow Evaluator::execute(const Block& block, TextBuilder& out) {
  const Level level(*this, Level::Of::evaluation);
  for (const Statement* statement : block.statements) {
    if (const Flow flow = execute(*statement, out); flow != Flow::proceed) return flow;
  }
  return Flow::proceed;
}

Evaluator::Flow Evaluator::execute(const Statement& statement, TextBuilder& out) {
  line_ = statement.line;
  arena_.step();
  switch (statement.type) {
    case Statement::Type::output:
      output(statement, out);
      break;
    case Statement::Type::if_branches:
      if (const Block* chosen = choose_branch(statement)) return execute(*chosen, out);
      break;
    case Statement::Type::for_loop:
      return Loop::run(*this, statement, out);
    case Statement::Type::set:
    case Statement::Type::macro:
      define(statement);
      break;
    case Statement::Type::capture:
      return capture(statement, out);
    case Statement::Type::with:
      return with(statement, out);
    case Statement::Type::call_block:
      call_block(statement, out);
      break;
    case Statement::Type::break_loop:
      return Flow::break_loop;
    case Statement::Type::continue_loop:
      return Flow::continue_loop;
  }
  return Flow::proceed;
}

void Evaluator::output(const Statement& statement, TextBuilder& out) {
  out.append(to_text(arena_, evaluate(*statement.value)));
}

const Block* Evaluator::choose_branch(const Statement& statement) {
  for (const Branch& branch : statement.branches) {
    if (branch.condition == nullptr || evaluate(*branch.condition).is_true()) return &branch.body;
  }
  return nullptr;
}

void Evaluator::define(const Statement& statement) {
  const bool is_macro = statement.type == Statement::Type::macro;
  assign(*statement.target, is_macro ? Macro::define(*this, statement) : evaluate(*statement.value));
}

Evaluator::Flow Evaluator::capture(const Statement& statement, TextBuilder& out) {
  Value value;
  {
    const Variables::Scope scope(variables_, variables_.current(), statement.body.unset);
    TextBuilder text(arena_);
    if (const Flow flow = execute(statement.body, text); flow != Flow::proceed) return flow;
    captured_ = Value::string(text.text());
    value = evaluate(*statement.value);
  }
  if (statement.target != nullptr) {
    assign(*statement.target, value);
  } else {
    out.append(value.as_text());
  }
  return Flow::proceed;
}

Evaluator::Flow Evaluator::with(const Statement& statement, TextBuilder& out) {
  ListBuilder values(arena_);
  for (const Assignment& assignment : statement.assignments) values.append(evaluate(*assignment.value));
  const Variables::Scope scope(variables_, variables_.current(), statement.body.unset);
  for (size_t i = 0; i < values.items().size(); ++i) assign(*statement.assignments[i].target, values.items()[i]);
  return execute(statement.body, out);
}

void Evaluator::call_block(const Statement& statement, TextBuilder& out) {
  const Keyword caller{make_text(arena_, kSpecialNames[kCallerSymbol]), Macro::define(*this, statement)};
  out.append(evaluate_call(*statement.value, &caller).as_text());
}

void Evaluator::assign(const Expression& target, const Value& value) {
  if (target.type == Expression::Type::variable) return variables_.set(target.symbol, value);
  if (target.type == Expression::Type::attribute) {
    return set_attribute(evaluate(*target.operands[0]), Value::string(target.name), value);
  }
  const Level level(*this, Level::Of::evaluation);
  const Items items = iterate(arena_, value);
  if (items.size() != target.operands.size()) {
    fail("expected {} values to unpack, found {}", target.operands.size(), items.size());
  }
  arena_.step(items.size());
  for (size_t i = 0; i < items.size(); ++i) assign(*target.operands[i], items[i]);
}

}  // namespace yoke::jinja

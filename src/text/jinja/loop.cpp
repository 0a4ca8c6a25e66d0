#include "text/jinja/loop.h"

#include "text/jinja/comparison.h"

namespace yoke::jinja {

using Flow = Evaluator::Flow;

Loop::Loop(Evaluator& evaluator, const Statement& statement, ScopeId outer, Items candidates, size_t depth)
    : evaluator_(evaluator),
      statement_(statement),
      outer_(outer),
      candidates_(candidates),
      accepted_(evaluator.arena()),
      depth_(depth) {}

Flow Loop::run(Evaluator& evaluator, const Statement& statement, TextBuilder& out) {
  const Items candidates = iterate(evaluator.arena(), evaluator.evaluate(*statement.value));
  Loop loop(evaluator, statement, evaluator.variables().current(), candidates, 0);
  // A template that reads `loop` may keep it.
  return (statement.body_reads[kLoopSymbol] ? evaluator.arena().make<Loop>(loop) : loop).run(out);
}

// At least `wanted` items, if there are so many. The condition runs no further ahead than that, since it may read
// a namespace that the body changes.
Items Loop::items(size_t wanted) {
  if (statement_.condition == nullptr) return candidates_;
  while (accepted_.items().size() < wanted && !candidates_.empty()) {
    const Value& item = candidates_.front();
    candidates_ = candidates_.subspan(1);
    const Variables::Scope scope(evaluator_.variables(), outer_);
    evaluator_.assign(*statement_.target, item);
    if (evaluator_.evaluate(*statement_.condition).is_true()) accepted_.append(item);
  }
  return accepted_.items();
}

Flow Loop::run(TextBuilder& out) {
  const Evaluator::Level level(evaluator_, Evaluator::Level::Of::evaluation);
  Variables& variables = evaluator_.variables();
  // Jinja runs `else` unless some pass reached the end of the body, which `break` and `continue` prevent.
  bool completed_a_pass = false;
  for (size_t i = 0; i < items(i + 1).size(); ++i) {
    index_ = i;
    const Variables::Scope scope(variables, outer_, statement_.body.unset);
    evaluator_.assign(*statement_.target, items(i + 1)[i]);
    if (statement_.body_reads[kLoopSymbol]) variables.set(kLoopSymbol, Value::object(*this));
    const Flow flow = evaluator_.execute(statement_.body, out);
    if (flow == Flow::break_loop) break;
    completed_a_pass = completed_a_pass || flow == Flow::proceed;
  }
  if (completed_a_pass) return Flow::proceed;
  const Variables::Scope scope(variables, outer_, statement_.otherwise.unset);
  return evaluator_.execute(statement_.otherwise, out);
}

Value Loop::attribute(Arena& arena, std::string_view name) {
  if (name == "index0") return Value::integer(index_);
  if (name == "index") return Value::integer(index_ + 1);
  if (name == "first") return Value::boolean(index_ == 0);
  if (name == "last") return Value::boolean(items(index_ + 2).size() == index_ + 1);
  if (name == "previtem" && index_ > 0) return items(index_)[index_ - 1];
  if (name == "nextitem" && items(index_ + 2).size() > index_ + 1) return items(index_ + 2)[index_ + 1];
  if (name == "length") return Value::integer(items(SIZE_MAX).size());
  if (name == "revindex") return Value::integer(items(SIZE_MAX).size() - index_);
  if (name == "revindex0") return Value::integer(items(SIZE_MAX).size() - index_ - 1);
  if (name == "depth0") return Value::integer(depth_);
  if (name == "depth") return Value::integer(depth_ + 1);
  if (name == "cycle") return make_callable(arena, cycle, name, Value::object(*this));
  if (name == "changed") return make_callable(arena, changed, name, Value::object(*this));
  return Value::undefined(name);
}

Value Loop::cycle(const Call& call) {
  if (call.positional.empty()) fail("'cycle' needs values to cycle through");
  return call.positional[static_cast<Loop&>(call.self.as_object()).index_ % call.positional.size()];
}

Value Loop::changed(const Call& call) {
  ListBuilder values(call.arena);
  for (const Value& value : call.positional) values.append(value);
  const Value seen = Value::list(values.items());
  const Value before = std::exchange(static_cast<Loop&>(call.self.as_object()).last_seen_, seen);
  return Value::boolean(!equal(call.arena, before, seen));
}

Value Loop::call(const Call& call) {
  if (!statement_.recursive) fail("only a loop that is declared 'recursive' can be called");
  const Evaluator::Level level(evaluator_, Evaluator::Level::Of::calls);
  const Items candidates = iterate(call.arena, Arguments(call, {"iterable"}, 1)[0]);
  TextBuilder out(call.arena);
  call.arena.make<Loop>(evaluator_, statement_, outer_, candidates, depth_ + 1).run(out);
  return Value::string(out.text());
}

}  // namespace yoke::jinja

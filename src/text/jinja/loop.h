#pragma once

#include "text/jinja/evaluator.h"

namespace yoke::jinja {

// One run of a `for` statement, and the variable `loop` inside it.
class Loop final : public Object {
 public:
  static Evaluator::Flow run(Evaluator& evaluator, const Statement& statement, TextBuilder& out);

  Loop(Evaluator& evaluator, const Statement& statement, ScopeId outer, Items candidates, size_t depth);

  std::string_view type_name() const override { return "loop"; }
  Value attribute(Arena& arena, std::string_view name) override;
  Value call(const Call& call) override;

 private:
  Evaluator::Flow run(TextBuilder& out);
  Items items(size_t wanted);
  static Value cycle(const Call& call);
  static Value changed(const Call& call);

  Evaluator& evaluator_;
  const Statement& statement_;
  ScopeId outer_;
  Items candidates_;      // With a condition: those that it has not seen yet.
  ListBuilder accepted_;  // With a condition: those that passed it.
  size_t index_ = 0, depth_;
  Value last_seen_;  // By `changed`.
};

}  // namespace yoke::jinja

#pragma once

#include "text/jinja/dict.h"
#include "text/jinja/syntax.h"
#include "text/jinja/variables.h"

namespace yoke::jinja {

// One rendering of a template. Statements are in evaluator.cpp and expressions in evaluator_expressions.cpp; Loop and
// Macro call back into it.
class Evaluator {
 public:
  enum class Flow { proceed, break_loop, continue_loop };

  Evaluator(Arena& arena, const Syntax& syntax, const Dict& globals);

  // Counts, while it lives, one call of a macro or a recursive loop, or one level of the evaluator's own recursion.
  class Level {
   public:
    enum class Of { calls, evaluation };

    Level(Evaluator& evaluator, Of what);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --depth_; }

   private:
    size_t& depth_;
  };

  Flow execute(const Block& block, TextBuilder& out);
  Value evaluate(const Expression& node);
  void assign(const Expression& target, const Value& value);

  Arena& arena() { return arena_; }
  Variables& variables() { return variables_; }
  int line() const { return line_; }  // Of what ran last, for error messages.

 private:
  Flow execute(const Statement& statement, TextBuilder& out);
  void output(const Statement& statement, TextBuilder& out);
  const Block* choose_branch(const Statement& statement);
  void define(const Statement& statement);
  Flow capture(const Statement& statement, TextBuilder& out);
  Flow with(const Statement& statement, TextBuilder& out);
  void call_block(const Statement& statement, TextBuilder& out);

  Value evaluate_variable(const Expression& node);
  Value evaluate_sequence(const Expression& node);
  Value evaluate_dict(const Expression& node);
  Value evaluate_access(const Expression& node);
  Value evaluate_slice(const Expression& node);
  Value evaluate_call(const Expression& node, const Keyword* extra);
  Value evaluate_builtin(const Expression& node);
  Value evaluate_sign(const Expression& node);
  Value evaluate_logic(const Expression& node);
  Value evaluate_binary(const Expression& node);
  Value evaluate_join(const Expression& node);
  Value evaluate_chain(const Expression& node);
  void add_arguments(const Expression& node, Call& call);

  Arena& arena_;
  Variables variables_;
  Value captured_;
  size_t call_depth_ = 0, evaluation_depth_ = 0;
  int line_ = 1;
};

}  // namespace yoke::jinja

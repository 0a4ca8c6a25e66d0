#pragma once

#include "text/jinja/evaluator.h"

namespace yoke::jinja {

// A macro, or the body of a `call` block. It sees the variables of the scope that defined it, as they are at the call.
class Macro final : public Object {
 public:
  static Value define(Evaluator& evaluator, const Statement& statement);

  Macro(Evaluator& evaluator, const Statement& statement, ScopeId outer)
      : evaluator_(evaluator), statement_(statement), outer_(outer) {}

  std::string_view type_name() const override { return "macro"; }
  Value call(const Call& call) override;

 private:
  std::vector<bool> bind(const Call& call);

  Evaluator& evaluator_;
  const Statement& statement_;
  ScopeId outer_;
};

}  // namespace yoke::jinja

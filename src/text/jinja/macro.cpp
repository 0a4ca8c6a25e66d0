#include "text/jinja/macro.h"

#include <algorithm>

namespace yoke::jinja {

Value Macro::define(Evaluator& evaluator, const Statement& statement) {
  return Value::object(evaluator.arena().make<Macro>(evaluator, statement, evaluator.variables().current()));
}

// Sets the parameters in the current scope, and returns which of them the call gave.
std::vector<bool> Macro::bind(const Call& call) {
  const std::vector<Assignment>& parameters = statement_.assignments;
  Variables& variables = evaluator_.variables();
  call.arena.step(1 + parameters.size() * (1 + call.keywords.size()));
  std::vector<bool> given(parameters.size());

  // A body that names `varargs` or `kwargs` takes the arguments that are left over.
  ListBuilder varargs(call.arena);
  for (size_t i = parameters.size(); i < call.positional.size(); ++i) varargs.append(call.positional[i]);
  if (statement_.body_reads[kVarargsSymbol]) {
    variables.set(kVarargsSymbol, Value::sequence(Kind::tuple, varargs.items()));
  } else if (!varargs.items().empty()) {
    fail("'{}' takes at most {} arguments, found {}", call.name, parameters.size(), call.positional.size());
  }
  Dict* kwargs = statement_.body_reads[kKwargsSymbol] ? &call.arena.make<Dict>(call.arena) : nullptr;
  if (kwargs != nullptr) variables.set(kKwargsSymbol, Value::dict(*kwargs));
  if (statement_.body_reads[kCallerSymbol]) variables.set(kCallerSymbol, {});

  for (size_t i = 0; i < parameters.size(); ++i) {
    given[i] = i < call.positional.size();
    variables.set(parameters[i].target->symbol, given[i] ? call.positional[i] : Value());
  }
  for (const Keyword& keyword : call.keywords) {
    const auto has_name = [&](const Assignment& parameter) {
      return parameter.target->name.bytes == keyword.name.bytes;
    };
    const size_t i = std::find_if(parameters.begin(), parameters.end(), has_name) - parameters.begin();
    if (i < parameters.size() && !given[i]) {
      given[i] = true;
      variables.set(parameters[i].target->symbol, keyword.value);
    } else if (keyword.name.bytes == kSpecialNames[kCallerSymbol] && statement_.body_reads[kCallerSymbol]) {
      variables.set(kCallerSymbol, keyword.value);
    } else if (kwargs != nullptr) {
      kwargs->set(Value::string(keyword.name), keyword.value);
    } else {
      fail("'{}' has no parameter '{:.80}' left to set", call.name, keyword.name.bytes);
    }
  }
  return given;
}

Value Macro::call(const Call& call) {
  const Evaluator::Level level(evaluator_, Evaluator::Level::Of::calls);
  const Variables::Scope scope(evaluator_.variables(), outer_, statement_.body.unset);
  const std::vector<bool> given = bind(call);
  for (size_t i = 0; i < given.size(); ++i) {
    const Assignment& parameter = statement_.assignments[i];
    if (!given[i] && parameter.value != nullptr) {
      evaluator_.assign(*parameter.target, evaluator_.evaluate(*parameter.value));
    }
  }
  TextBuilder out(call.arena);
  evaluator_.execute(statement_.body, out);
  return Value::string(out.text());
}

}  // namespace yoke::jinja

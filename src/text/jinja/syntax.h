// The tree of a parsed template.
#pragma once

#include <deque>
#include <vector>

#include "text/jinja/call.h"
#include "text/jinja/operators.h"

namespace yoke::jinja {

// A variable's name, as an index into Syntax::names. The names that Jinja itself sets come first.
using Symbol = size_t;
inline constexpr Symbol kLoopSymbol = 0, kCallerSymbol = 1, kVarargsSymbol = 2, kKwargsSymbol = 3;
inline constexpr std::array<std::string_view, 4> kSpecialNames = {"loop", "caller", "varargs", "kwargs"};

struct Expression {
  // With the operands of each.
  enum class Type {
    constant,
    variable,
    captured,     // The text of a block, on its way into the block's filters.
    list,         // items...
    tuple,        // items...
    dict,         // key, value, key, value...
    attribute,    // object
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // callee, arguments...
    filter,       // subject, arguments...
    test,         // subject, arguments...
    keyword,      // value: the argument `name=value`
    star,         // items: the argument `*items`
    double_star,  // dict: the argument `**dict`
    sign,         // number; `op` is add or subtract
    logical_not,  // condition
    logical_and,  // left, right
    logical_or,   // left, right
    binary,       // left, right
    join,         // pieces...: `a ~ b ~ c`
    chain,        // first, links...: `a < b <= c`
    link,         // right
    conditional,  // condition, value, otherwise
  };

  Type type;
  int line;
  std::vector<const Expression*> operands;
  size_t height = 1;
  Value value;                // Of a constant.
  Text name;                  // Of a variable, attribute, filter, test or keyword.
  Symbol symbol = 0;          // Of a variable.
  Builtin builtin = nullptr;  // Of a filter or test; null if the name is unknown.
  Operator op = Operator::add;
};

struct Statement;

struct Block {
  std::vector<Statement*> statements;
  std::vector<Symbol> unset;  // In a block with a scope of its own: variables that start undefined there.
};

struct Assignment {
  const Expression* target;
  const Expression* value;  // For a macro's parameter, its default or null.
};

struct Branch {
  const Expression* condition;  // Null for `else`.
  Block body;
};

struct Statement {
  // With the fields of each.
  enum class Type {
    output,         // value
    if_branches,    // branches
    for_loop,       // target, value, condition, body, otherwise
    set,            // target, value
    capture,        // target or null to print, value (filters of `captured`), body: `set` and `filter` blocks
    with,           // assignments, body
    macro,          // target, assignments, body
    call_block,     // value, assignments, body
    break_loop,     // None.
    continue_loop,  // None.
  };

  Type type;
  int line;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  std::vector<Assignment> assignments;
  std::vector<Branch> branches;
  Block body, otherwise;
  bool recursive = false;
  std::array<bool, kSpecialNames.size()> body_reads{};  // By symbol.
};

// Nodes do not own their children, so that freeing a tree takes no recursion.
struct Syntax {
  Arena arena;
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::vector<std::string_view> names;
  Block root;
};

// Both throw an Error that begins with the line.
void parse(Syntax& syntax, std::string_view source);
void analyze_scopes(Syntax& syntax);

}  // namespace yoke::jinja

// The two things that Jinja's compiler decides from the shape of a template:
// - A variable that a scope sets before any use, and that no outer scope mentions, starts undefined there. Inner
//   scopes that run before the assignment do not see the caller's variable of that name.
// - An unknown filter or test is an error at once, unless a condition in the same scope guards it.
#include "text/jinja/lexer.h"
#include "text/jinja/syntax.h"

namespace yoke::jinja {
namespace {

class ScopeAnalyzer {
 public:
  explicit ScopeAnalyzer(size_t symbols) : is_mentioned_(symbols) {}

  // `owner` brings its parameters and the expressions that run inside the scope.
  void analyze(Block& block, const Statement* owner) {
    const size_t outer_mentions = mentions_.size();
    Scope scope{block, {}};
    if (owner != nullptr) enter(*owner);
    visit(scope, block, false);
    for (Statement* inner : scope.inner) {
      analyze(inner->body, inner);
      analyze(inner->otherwise, nullptr);
    }
    for (; mentions_.size() > outer_mentions; mentions_.pop_back()) is_mentioned_[mentions_.back()] = false;
  }

 private:
  using Type = Statement::Type;

  struct Scope {
    Block& block;
    std::vector<Statement*> inner;
  };

  void enter(const Statement& owner) {
    if (owner.type == Type::for_loop) read(owner.target, false);
    if (owner.type == Type::capture) read(owner.value, false);
    read(owner.condition, false);
    for (const Assignment& assignment : owner.assignments) {
      read(assignment.target, false);
      if (owner.type != Type::with) read(assignment.value, false);
    }
  }

  void visit(Scope& scope, const Block& block, bool guarded) {
    for (Statement* statement : block.statements) {
      for (const Branch& branch : statement->branches) {
        read(branch.condition, true);
        visit(scope, branch.body, true);
      }
      if (statement->type == Type::with) {
        for (const Assignment& assignment : statement->assignments) read(assignment.value, guarded);
      }
      if (statement->type != Type::capture) read(statement->value, guarded);
      if (statement->type != Type::for_loop) write(scope, statement->target, guarded);
      if (statement->type != Type::output && statement->type != Type::set) scope.inner.push_back(statement);
    }
  }

  // True for the first mention in this scope and those around it.
  bool mention(Symbol symbol) {
    if (is_mentioned_[symbol]) return false;
    is_mentioned_[symbol] = true;
    mentions_.push_back(symbol);
    return true;
  }

  void read(const Expression* node, bool guarded) {
    if (node == nullptr) return;
    if (node->type == Expression::Type::variable) mention(node->symbol);
    const bool is_filter = node->type == Expression::Type::filter;
    if ((is_filter || node->type == Expression::Type::test) && node->builtin == nullptr && !guarded) {
      fail_at(node->line, "unknown {} '{:.80}'", is_filter ? "filter" : "test", node->name.bytes);
    }
    for (const Expression* operand : node->operands) {
      read(operand, guarded || node->type == Expression::Type::conditional);
    }
  }

  void write(Scope& scope, const Expression* target, bool guarded) {
    if (target == nullptr) return;
    if (target->type == Expression::Type::attribute) return read(target, guarded);
    if (target->type == Expression::Type::variable && mention(target->symbol) && !guarded) {
      scope.block.unset.push_back(target->symbol);
    }
    for (const Expression* item : target->operands) write(scope, item, guarded);
  }

  std::vector<bool> is_mentioned_;
  std::vector<Symbol> mentions_;  // In order, so that a scope can take back its own.
};

}  // namespace

void analyze_scopes(Syntax& syntax) { ScopeAnalyzer(syntax.names.size()).analyze(syntax.root, nullptr); }

}  // namespace yoke::jinja

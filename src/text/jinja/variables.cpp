#include "text/jinja/variables.h"

namespace yoke::jinja {

Variables::Variables(Arena& arena, std::vector<Value> globals)
    : arena_(arena), globals_(std::move(globals)), frames_(1) {}

Variables::Scope::Scope(Variables& variables, ScopeId parent, std::span<const Symbol> unset) : variables_(variables) {
  if (parent.index >= variables.frames_.size() || variables.frames_[parent.index].serial != parent.serial) {
    fail("using a macro or a loop after the end of the block that made it is not supported");
  }
  variables.arena_.step(1 + unset.size());
  const size_t begin = variables.bindings_.size();
  for (const Symbol symbol : unset) variables.bindings_.push_back({symbol, {}});
  variables.frames_.push_back({parent.index, ++variables.serial_, {begin, begin + unset.size()}});
}

Variables::Scope::~Scope() {
  variables_.bindings_.resize(variables_.frames_.back().bindings.begin);
  variables_.frames_.pop_back();
}

Value Variables::get(Symbol symbol) const {
  for (size_t index = frames_.size() - 1; index > 0; index = frames_[index].parent) {
    const Range range = frames_[index].bindings;
    arena_.scan(1 + range.size());
    for (size_t i = range.begin; i < range.end; ++i) {
      if (bindings_[i].symbol == symbol) return bindings_[i].value;
    }
  }
  return globals_[symbol];
}

void Variables::set(Symbol symbol, const Value& value) {
  Range& range = frames_.back().bindings;
  arena_.scan(range.size());
  for (size_t i = range.begin; i < range.end; ++i) {
    if (bindings_[i].symbol == symbol) {
      bindings_[i].value = value;
      return;
    }
  }
  bindings_.push_back({symbol, value});
  ++range.end;
}

}  // namespace yoke::jinja

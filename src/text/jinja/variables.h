#pragma once

#include <vector>

#include "text/jinja/syntax.h"

namespace yoke::jinja {

// Names a scope for a macro or a loop to run in later. The serial number tells whether it is still open.
struct ScopeId {
  size_t index = 0;
  uint64_t serial = 0;
};

// The open scopes, as a stack. Assignments go to the top one; look-ups follow each scope's parent.
class Variables {
 public:
  // `globals` is indexed by symbol.
  Variables(Arena& arena, std::vector<Value> globals);

  // Keeps a new scope open while it lives.
  class Scope {
   public:
    Scope(Variables& variables, ScopeId parent, std::span<const Symbol> unset = {});
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Variables& variables_;
  };

  ScopeId current() const { return {frames_.size() - 1, frames_.back().serial}; }
  Value get(Symbol symbol) const;
  void set(Symbol symbol, const Value& value);

 private:
  struct Binding {
    Symbol symbol;
    Value value;
  };
  struct Frame {
    size_t parent;
    uint64_t serial;
    Range bindings;
  };

  Arena& arena_;
  std::vector<Value> globals_;
  std::vector<Binding> bindings_;
  std::vector<Frame> frames_;  // The first is empty, and stands for the globals.
  uint64_t serial_ = 0;
};

}  // namespace yoke::jinja

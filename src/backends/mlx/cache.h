#pragma once

#include <array>
#include <functional>
#include <map>

#include "backends/mlx/kv_pool.h"
#include "program/program.h"

namespace yoke::mlx {

// An array for each recurrent operation. They are replaced and never changed, so a snapshot shares them.
using State = Arrays;
// For each of those, by its index: gives its array after so many of a Step's guesses.
using Replays = std::map<size_t, std::function<mx::array(size_t count)>>;

// All that the operations remember of sequences, and the Step's commands that move it about.
class Cache {
 public:
  Cache(const Program& program, const StepLimits& limits, mx::Dtype type);

  void keep(KeptGuesses kept);
  // Exports evaluate what they need, and wait for it.
  void carry_out(const CacheCommand& command, StepResult& result);

  // As in KvPool. An operation goes by its output.
  void reserve(const Step& step);
  KeysAndValues append(const op::Attention& attention, const SequenceStep& sequence, const KeysAndValues& added);
  // Both lists have an entry for each sequence of the Step.
  void commit(const Step& step, std::vector<State> states, std::vector<Replays> replays);
  void tidy(Arrays& unevaluated);

  // What the sequence's new tokens start from.
  State state_before(const SequenceStep& sequence, ProgramPart part) const;
  size_t index_in_state(Value operation) const { return indices_.at(operation); }

 private:
  struct StatePart {
    mx::Shape shape;
    mx::Dtype type;
  };

  void add_operation(const Program& program, const Operation& operation, mx::Dtype type);
  KvPool& pool(Store store) { return pools_[static_cast<size_t>(store)]; }
  KvPool& pool_of(const op::Attention& attention) {
    return pool(attention.window == 0 ? Store::full_pages : Store::window_pages);
  }
  State state_in(SequenceId slot) const;
  State empty_state() const;
  std::string export_block(const ExportBlock& command);
  void import_block(const ImportBlock& command);

  size_t rank_;
  std::array<KvPool, kPagePools> pools_;
  std::vector<StatePart> state_parts_;
  std::map<Value, size_t> indices_;  // Of an operation's layer in its pool, or of its part of a State.
  std::map<SequenceId, State> states_;
  std::map<SequenceId, Replays> replays_;
};

}  // namespace yoke::mlx

#include "backends/mlx/cache.h"

#include <mlx/transforms.h>

#include <cstring>

namespace yoke::mlx {
namespace {

Range new_positions(const SequenceStep& sequence) {
  return Range{0, sequence.tokens.size()}.shifted(sequence.position);
}

}  // namespace

Cache::Cache(const Program& program, const StepLimits& limits, mx::Dtype type)
    : rank_(program.share.rank),
      pools_{KvPool(limits.pages[0], limits.context, type), KvPool(limits.pages[1], limits.context, type)} {
  for (const Operation& operation : program.operations) add_operation(program, operation, type);
}

void Cache::add_operation(const Program& program, const Operation& operation, mx::Dtype type) {
  const auto add_state = [&](Value out, mx::Shape state_shape, mx::Dtype state_type) {
    indices_[out] = state_parts_.size();
    state_parts_.push_back({std::move(state_shape), state_type});
  };
  if (const auto* attention = std::get_if<op::Attention>(&operation)) {
    const size_t kv_heads = program[attention->keys].width / attention->head_dim;
    indices_[attention->out] = pool_of(*attention).add_layer(kv_heads, attention->head_dim, attention->window);
  } else if (const auto* rule = std::get_if<op::DeltaRule>(&operation)) {
    add_state(rule->out, shape(program[rule->a].width, rule->value_dim, rule->key_dim), mx::float32);
  } else if (const auto* filter = std::get_if<op::Convolution>(&operation); filter != nullptr && filter->length > 1) {
    add_state(filter->out, shape(1, filter->length - 1, program[filter->in].width), type);
  }
}

void Cache::keep(KeptGuesses kept) {
  if (kept.count == 0) return;
  for (const auto& [index, replay] : replays_[kept.sequence]) states_.at(kept.sequence)[index] = replay(kept.count);
}

void Cache::carry_out(const CacheCommand& command, StepResult& result) {
  if (const auto* assign = std::get_if<AssignPages>(&command)) {
    pool(store_of(assign->pool)).assign(*assign);
  } else if (const auto* freed = std::get_if<FreeSequence>(&command)) {
    for (KvPool& each : pools_) each.free(freed->sequence);
    states_.erase(freed->sequence), replays_.erase(freed->sequence);
  } else if (const auto* copy = std::get_if<CopyBlock>(&command)) {
    if (copy->store != Store::states) return pool(copy->store).copy(copy->from, copy->to);
    states_[copy->to] = state_in(copy->from);
  } else if (const auto* exported = std::get_if<ExportBlock>(&command)) {
    result.blocks.push_back(export_block(*exported));
  } else {
    import_block(std::get<ImportBlock>(command));
  }
}

std::string Cache::export_block(const ExportBlock& command) {
  Arrays parts = command.store == Store::states ? state_in(command.index) : pool(command.store).contents(command.index);
  for (mx::array& part : parts) part = mx::contiguous(part);
  mx::eval(parts);
  std::string bytes;
  for (const mx::array& part : parts) bytes.append(part.data<char>(), part.nbytes());
  return bytes;
}

void Cache::import_block(const ImportBlock& command) {
  State state;
  size_t expected = 0;
  if (command.store == Store::states) {
    for (const StatePart& part : state_parts_) expected += state.emplace_back(allocate(part.shape, part.type)).nbytes();
  } else {
    expected = pool(command.store).page_bytes();
  }
  std::string_view bytes = rank_ < command.parts.size() ? command.parts[rank_] : std::string_view();
  if (rank_ >= command.parts.size() || bytes.size() != expected) {
    fail("a saved block of the cache has {} bytes; expected {}", bytes.size(), expected);
  }
  if (command.store != Store::states) return pool(command.store).import(command.index, bytes);
  for (mx::array& part : state) {
    std::memcpy(part.data<char>(), bytes.data(), part.nbytes());
    bytes.remove_prefix(part.nbytes());
  }
  states_[command.index] = std::move(state);
}

void Cache::reserve(const Step& step) {
  for (const SequenceStep& sequence : step.sequences) {
    for (KvPool& each : pools_) each.reserve(sequence.sequence, new_positions(sequence), step.part);
  }
}

KeysAndValues Cache::append(const op::Attention& attention, const SequenceStep& sequence, const KeysAndValues& added) {
  return pool_of(attention).append(sequence.sequence, indices_.at(attention.out), sequence.position, added);
}

void Cache::commit(const Step& step, std::vector<State> states, std::vector<Replays> replays) {
  for (size_t i = 0; i < step.sequences.size(); ++i) {
    const SequenceStep& sequence = step.sequences[i];
    for (KvPool& each : pools_) each.commit(sequence.sequence, new_positions(sequence), step.part);
    states_[sequence.sequence] = std::move(states[i]);
    if (step.part == ProgramPart::model) replays_[sequence.sequence] = std::move(replays[i]);
  }
}

void Cache::tidy(Arrays& unevaluated) {
  for (KvPool& each : pools_) each.tidy(unevaluated);
}

State Cache::state_before(const SequenceStep& sequence, ProgramPart part) const {
  if (sequence.position == 0 && part == ProgramPart::model) return empty_state();  // The drafter's too.
  return state_in(sequence.sequence);
}

State Cache::state_in(SequenceId slot) const {
  const auto found = states_.find(slot);
  return found == states_.end() ? empty_state() : found->second;
}

State Cache::empty_state() const {
  State state;
  for (const StatePart& part : state_parts_) state.push_back(mx::zeros(part.shape, part.type));
  return state;
}

}  // namespace yoke::mlx

#include "oracle/page_mirror.h"

#include <algorithm>

#include "base/wire.h"

namespace yoke::oracle {

PageMirror::PageMirror(Machine& machine) : m_(machine) {
  for (const Operation& operation : m_.program.operations) {
    if (const auto* attention = std::get_if<op::Attention>(&operation)) {
      pools_[attention->out] = attention->window == 0 ? PagePool::full : PagePool::window;
    }
  }
}

void PageMirror::before_step() {
  for (const CacheCommand& command : m_.step.cache_commands) {
    std::visit([this](const auto& each) { obey(each); }, command);
  }
}

void PageMirror::after_step() {
  for (const Token& token : m_.tokens) {
    for (const Operation& operation : m_.program.operations_of(m_.step.part)) {
      const auto* attention = std::get_if<op::Attention>(&operation);
      if (attention == nullptr) continue;
      const auto [value, pool] = *pools_.find(attention->out);
      const auto& table = tables_[token.sequence];
      const auto entry = table.find({pool, token.position / kPageTokens});
      if (entry == table.end()) continue;
      auto& rows = pages_[{store_of(pool), entry->second}][value];
      rows.resize(kPageTokens);
      rows[token.position % kPageTokens] = m_.states[token.sequence][value].at(token.position);
    }
  }
}

PageMirror::Block PageMirror::read(Store store, uint32_t index) {
  if (store != Store::states) return {pages_[{store, index}], {}};
  Rows rows = m_.states[index];
  std::erase_if(rows, [&](const auto& entry) { return pools_.contains(entry.first); });
  return {rows, m_.delta_states[index]};
}

void PageMirror::write(Store store, uint32_t index, Block block) {
  if (store != Store::states) {
    pages_[{store, index}] = std::move(block.first);
    return;
  }
  for (auto& [value, rows] : block.first) m_.states[index][value] = std::move(rows);
  m_.delta_states[index] = std::move(block.second);
}

void PageMirror::obey(const AssignPages& command) {
  for (size_t i = 0; i < command.pages.size(); ++i) {
    const size_t entry = command.first + i;
    tables_[command.sequence][{command.pool, entry}] = command.pages[i];
    Rows& page = pages_[{store_of(command.pool), command.pages[i]}];
    if (!command.filled) page.clear();
    for (const auto& [value, rows] : page) {
      auto& own = m_.states[command.sequence][value];
      own.resize(std::max(own.size(), (entry + 1) * kPageTokens));
      std::ranges::copy(rows, &own[entry * kPageTokens]);
    }
  }
}

void PageMirror::obey(const FreeSequence& command) {
  m_.states.erase(command.sequence);
  m_.delta_states.erase(command.sequence);
  tables_.erase(command.sequence);
}

void PageMirror::obey(const CopyBlock& command) { write(command.store, command.to, read(command.store, command.from)); }

void PageMirror::obey(const ExportBlock& command) {
  wire::Writer(m_.result.blocks.emplace_back())(read(command.store, command.index));
}

void PageMirror::obey(const ImportBlock& command) {
  Block block;
  wire::Reader(command.parts.at(m_.group.rank()))(block);
  write(command.store, command.index, std::move(block));
}

}  // namespace yoke::oracle

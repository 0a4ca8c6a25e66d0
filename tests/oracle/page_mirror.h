#pragma once

#include <map>
#include <utility>
#include <vector>

#include "oracle/operations.h"

namespace yoke::oracle {

// Carries out cache commands. The operations read only a sequence's own rows, so a Step needs no pages at all. Those
// that it does have get a copy of its rows, from which another sequence can be filled.
class PageMirror {
 public:
  explicit PageMirror(Machine& machine);

  void before_step();
  void after_step();

 private:
  using Rows = std::map<Value, std::vector<std::vector<float>>>;
  using Block = std::pair<Rows, std::map<Value, std::vector<double>>>;

  Block read(Store store, uint32_t index);
  void write(Store store, uint32_t index, Block block);

  void obey(const AssignPages& command);
  void obey(const FreeSequence& command);
  void obey(const CopyBlock& command);
  void obey(const ExportBlock& command);
  void obey(const ImportBlock& command);

  Machine& m_;
  std::map<Value, PagePool> pools_;  // Of each attention, by its output.
  std::map<SequenceId, std::map<std::pair<PagePool, size_t>, uint32_t>> tables_;
  std::map<std::pair<Store, uint32_t>, Rows> pages_;
};

}  // namespace yoke::oracle

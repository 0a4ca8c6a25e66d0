#pragma once

#include <filesystem>

#include "backends/mlx/fusion.h"
#include "backends/mlx/link.h"

namespace yoke::mlx {

// Runs graphs in the background, one at a time. MLX copies an array to update it while earlier work may still read
// it, so a graph that started before the last had finished could copy the whole cache.
//
// If YOKE_MLX_GRAPHS names a folder, each graph is also written there, in Graphviz's format.
class Evaluator {
 public:
  Evaluator(Link& link, size_t rank);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  // Finishes the last graph, and starts on `outputs` and on the link's exchanges.
  void start(Arrays outputs);
  void finish();

 private:
  void write_graph(const Arrays& outputs);

  Link& link_;
  Arrays running_;
  std::filesystem::path folder_;
  size_t rank_, written_ = 0;
};

}  // namespace yoke::mlx

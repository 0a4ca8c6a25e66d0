#include "backends/mlx/evaluator.h"

#include <mlx/graph_utils.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace yoke::mlx {

Evaluator::Evaluator(Link& link, size_t rank) : link_(link), rank_(rank) {
  if (const char* folder = std::getenv("YOKE_MLX_GRAPHS")) folder_ = folder;
}

Evaluator::~Evaluator() {
  try {
    finish();
  } catch (const std::exception&) {
    // Nobody has asked for that graph's results.
  }
}

void Evaluator::start(Arrays outputs) {
  finish();
  if (!folder_.empty() && !outputs.empty()) write_graph(outputs);
  running_ = link_.start(outputs);
  std::ranges::move(outputs, std::back_inserter(running_));
}

void Evaluator::finish() { link_.wait(std::exchange(running_, {})); }

void Evaluator::write_graph(const Arrays& outputs) {
  const std::filesystem::path path = folder_ / fmt::format("rank{}-{:06}.dot", rank_, written_++);
  std::ofstream file(path);
  mx::export_to_dot(file, outputs);
  if (!file.flush()) fail("cannot write {}; YOKE_MLX_GRAPHS must name a folder that exists", path.string());
}

}  // namespace yoke::mlx

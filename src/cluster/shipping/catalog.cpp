#include "cluster/shipping/catalog.h"

#include "models/model.h"

namespace yoke::shipping {
namespace {

// Large enough to make files and messages cheap, small enough that a heartbeat never waits long behind one.
constexpr size_t kPieceBytes = 2 << 20;

// Passes questions on to the weights, and notes the answers. For one thread.
class Recorder final : public WeightSource {
 public:
  Recorder(const WeightSource& weights, Catalog& catalog) : weights_(weights), catalog_(catalog) {}

  std::vector<size_t> stored_shape(const std::string& name) const override {
    return catalog_.shapes[name] = weights_.stored_shape(name);
  }
  bool has_prefix(const std::string& prefix) const override {
    return catalog_.prefixes[prefix] = weights_.has_prefix(prefix);
  }
  WeightFormat format_of(const WeightSpec& weight) const override { return catalog_.weights[index_of(weight)].format; }
  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    return weights_.read(weight, rows, columns);
  }
  std::vector<std::string> tensors_besides(std::span<const WeightSpec> weights) const override {
    return weights_.tensors_besides(weights);
  }

  void add_pieces(const WeightSlice& slice) {
    if (slice.columns.empty()) return;
    const uint32_t weight = index_of(slice.spec);
    const size_t band = divide_up(kPieceBytes, slice.format.row_bytes(slice.columns.size()));
    for (const Range& rows : slice.rows) {
      for (size_t first = rows.begin; first < rows.end; first += band) {
        const Piece piece{weight, 0, {first, std::min(first + band, rows.end)}, slice.columns};
        const auto [known, is_new] = piece_indices_.try_emplace(to_wire(piece), catalog_.pieces.size());
        if (is_new) catalog_.pieces.push_back(piece);
        ++catalog_.pieces[known->second].uses;
      }
    }
  }

 private:
  uint32_t index_of(const WeightSpec& weight) const {
    const auto [known, is_new] = weight_indices_.try_emplace(weight.name, catalog_.weights.size());
    if (is_new) catalog_.weights.push_back({weight, weights_.format_of(weight)});
    return known->second;
  }

  const WeightSource& weights_;
  Catalog& catalog_;
  mutable std::map<std::string, uint32_t> weight_indices_;
  std::map<std::string, size_t> piece_indices_;
};

}  // namespace

void list_share(const WeightSource& weights, const Share& share, Catalog& catalog) {
  Recorder recorder(weights, catalog);
  const Program program = build_program(catalog.model, recorder, share);
  for (const VectorSlice& vector : program.vectors) {
    for (const Range& run : vector.runs) {
      if (!run.empty()) recorder.add_pieces(vector.rectangle_of(run));
    }
  }
  for (const WeightSlice& matrix : program.matrices) recorder.add_pieces(matrix);
}

}  // namespace yoke::shipping


#include "cluster/shipping/fetcher.h"

namespace yoke {
namespace shipping {
namespace {

class ShippedWeights final : public WeightSource {
 public:
  ShippedWeights(MessageLink& link, Catalog catalog, const WeightStore& store)
      : catalog_(std::move(catalog)), fetcher_(link, catalog_, store) {
    for (size_t i = 0; i < catalog_.weights.size(); ++i) weight_indices_[catalog_.weights[i].spec.name] = i;
    for (size_t i = 0; i < catalog_.pieces.size(); ++i) {
      const Piece& piece = catalog_.pieces[i];
      piece_indices_[{piece.weight, piece.columns.begin, piece.columns.end, piece.rows.end}] = i;
    }
  }

  std::vector<size_t> stored_shape(const std::string& name) const override { return answer(catalog_.shapes, name); }
  bool has_prefix(const std::string& prefix) const override { return answer(catalog_.prefixes, prefix); }
  WeightFormat format_of(const WeightSpec& weight) const override {
    return catalog_.weights[answer(weight_indices_, weight.name)].format;
  }
  // The head has checked the whole checkpoint against its config.
  std::vector<std::string> tensors_besides(std::span<const WeightSpec> /*weights*/) const override { return {}; }

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    MatrixBlock block(format_of(weight), rows.size(), columns.size());
    for (size_t row = rows.begin; row < rows.end && !columns.empty();) {
      const size_t index = find_piece(weight, row, columns);
      const Piece& piece = catalog_.pieces[index];
      const Range part{row, std::min(rows.end, piece.rows.end)};
      copy_from_payload(*fetcher_.take(index, part.size()), piece, part, rows.begin, columns.begin, block);
      row = part.end;
    }
    return block;
  }

 private:
  template <class T>
  static T answer(const std::map<std::string, T>& answers, const std::string& name) {
    const auto found = answers.find(name);
    if (found == answers.end()) fail("the head said nothing of tensor {}; run the same yoke on both machines", name);
    return found->second;
  }

  // Reads nearly always have the columns of a slice, and so find their piece at once.
  size_t find_piece(const WeightSpec& spec, size_t row, Range columns) const {
    const size_t weight = answer(weight_indices_, spec.name);
    const auto holds = [&](size_t index) {
      const Piece& piece = catalog_.pieces[index];
      return piece.weight == weight && piece.rows.contains(row) && piece.columns.begin <= columns.begin &&
             columns.end <= piece.columns.end;
    };
    auto next = piece_indices_.upper_bound({weight, columns.begin, columns.end, row});
    if (next != piece_indices_.end() && holds(next->second)) return next->second;
    for (next = piece_indices_.lower_bound({weight, 0, 0, 0}); next != piece_indices_.end(); ++next) {
      if (holds(next->second)) return next->second;
    }
    fail("row {}, columns {}:{} of tensor {} are not in this node's share", row, columns.begin, columns.end, spec.name);
  }

  Catalog catalog_;
  std::map<std::string, size_t> weight_indices_;
  std::map<std::array<size_t, 4>, size_t> piece_indices_;  // By weight, columns and the end of the rows.
  mutable Fetcher fetcher_;
};

}  // namespace
}  // namespace shipping

std::shared_ptr<const WeightSource> receive_weights(MessageLink& link, const WeightStore& store) {
  using namespace shipping;
  std::string bytes;
  if (!link.receive(bytes)) fail("the head went away before it sent weights");
  FromHead message = decode_from_head(bytes);
  if (const auto* denial = std::get_if<Denial>(&message)) fail("on the head: {}", denial->reason);
  auto* catalog = std::get_if<Catalog>(&message);
  if (catalog == nullptr || !catalog->model.folder.empty() || !catalog->model.draft_folder.empty()) {
    fail("the head's list of weights is malformed");
  }
  const ModelSource& model = catalog->model;
  if (model.random_weights) return model.with_quantization(model.open_original_weights());
  return std::make_shared<ShippedWeights>(link, std::move(*catalog), store);
}

}  // namespace yoke

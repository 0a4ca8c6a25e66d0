#include "oracle/oracle_backend.h"

#include "oracle/page_mirror.h"

namespace yoke {
namespace oracle {
namespace {

Matrix read_matrix(const WeightSlice& slice, const WeightSource& weights) {
  Matrix matrix(slice.row_count(), slice.columns.size());
  size_t next = 0;
  for (const Range& rows : slice.rows) {
    const MatrixBlock block = weights.read(slice.spec, rows, slice.columns);
    for (size_t row = 0; row < block.rows; ++row) block.decode_row(row, matrix[next++]);
  }
  return matrix;
}

class OracleBackend final : public Backend {
 public:
  OracleBackend(const Program& program, const WeightSource& weights, const BackendOptions& options, Group& group)
      : machine_{program, options.limits, group} {
    for (const WeightSlice& slice : program.matrices) machine_.matrices.push_back(read_matrix(slice, weights));
    for (const VectorSlice& vector : program.vectors) machine_.vectors.push_back(vector.read(weights));
  }

  std::string description() const override { return "oracle"; }

  void run(const Step& step, StepResult& result) override {
    begin(step);
    for (const auto [sequence, count] : step.kept_guesses) {
      for (const auto& [value, chain] : machine_.guessed_states[sequence]) {
        if (count != 0) machine_.delta_states[sequence][value] = chain.at(count - 1);
      }
    }
    pages_.before_step();
    for (const Operation& operation : machine_.program.operations_of(step.part)) {
      std::visit([this](const auto& each) { oracle::run(machine_, each); }, operation);
    }
    pages_.after_step();
    result = std::move(machine_.result);
  }

 private:
  void begin(const Step& step) {
    machine_.step = step;
    machine_.result = {};
    machine_.tokens.clear();
    size_t outputs = 0;
    for (const SequenceStep& sequence : step.sequences) {
      for (size_t i = 0; i < sequence.tokens.size(); ++i) {
        const size_t later = sequence.tokens.size() - 1 - i;
        const bool is_wanted = sequence.output == Output::logits || (sequence.output == Output::sample && later == 0) ||
                               (sequence.output == Output::checks && later <= sequence.guesses);
        machine_.tokens.push_back(
            {sequence.tokens[i], sequence.sequence, sequence.position + i, is_wanted, later < sequence.guesses});
        outputs += is_wanted ? 1 : 0;
      }
    }
    machine_.values.clear();
    for (const ValueType& type : machine_.program.values) {
      machine_.values.emplace_back(type.rows == Rows::tokens ? machine_.tokens.size() : outputs, type.width);
    }
  }

  Machine machine_;
  PageMirror pages_{machine_};
};

}  // namespace
}  // namespace oracle

std::unique_ptr<Backend> make_oracle_backend(const Program& program, const WeightSource& weights,
                                             const BackendOptions& options, Group& group) {
  return std::make_unique<oracle::OracleBackend>(program, weights, options, group);
}

}  // namespace yoke

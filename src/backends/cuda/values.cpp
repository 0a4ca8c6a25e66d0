#include "backends/cuda/values.h"

#include <ranges>

#include "backends/cuda/kernels/attention.h"

namespace yoke::cuda {
namespace {

// The form in which a reader takes a value.
enum class Form : uint8_t { wide, narrow, either };

// Goes through the operations backwards, so that all of a value's readers are known when its writer is reached.
class Demands {
 public:
  struct Demand {
    int narrow_readers = 0, other_readers = 0;
    bool is_wide = false;
  };

  Demands(const Program& program, bool precise) : program_(program), precise_(precise), all_(program.values.size()) {
    for (const Operation& operation : std::views::reverse(program.operations)) {
      std::visit([this](const auto& each) { this->note(each); }, operation);
    }
  }

  Demand& operator[](Value value) { return all_[static_cast<size_t>(value)]; }

 private:
  void read(std::initializer_list<Value> values, Form form) {
    for (const Value value : values) {
      ++(form == Form::narrow ? (*this)[value].narrow_readers : (*this)[value].other_readers);
      (*this)[value].is_wide |= form == Form::wide;
    }
  }
  Form like(Value out) { return (*this)[out].is_wide ? Form::wide : Form::either; }
  static Form for_product(Codec codec) { return codec == Codec::general ? Form::wide : Form::narrow; }
  void all_wide(Value out, std::initializer_list<Value> inputs) {
    (*this)[out].is_wide = true, read(inputs, Form::wide);
  }

  void note(const op::Embed& embed) { all_wide(embed.out, {}); }
  void note(const op::Zeros& zeros) { all_wide(zeros.out, {}); }
  void note(const op::Norm& norm) { read({norm.in}, like(norm.out)); }
  void note(const op::Linear& linear) {
    if (codec_for(program_[linear.weight], precise_) == Codec::general) return all_wide(linear.out, {linear.in});
    read({linear.in}, Form::narrow);
  }
  void note(const op::Gate& gate) { read({gate.in, gate.gate}, like(gate.out)); }
  void note(const op::Rope& rope) { read({rope.in}, like(rope.out)); }
  void note(const op::ScaleByPosition& scaling) { read({scaling.in}, like(scaling.out)); }
  void note(const op::Attention& attention) {
    read({attention.queries}, attends_on_tensor_cores(attention, precise_) ? Form::narrow : Form::wide);
    read({attention.keys, attention.values}, Form::either);
  }
  void note(const op::Convolution& convolution) { read({convolution.in}, Form::wide); }
  void note(const op::DeltaRule& rule) { read({rule.qkv, rule.a, rule.b}, Form::wide); }
  void note(const op::Route& route) { all_wide(route.out, {route.logits}); }
  void note(const op::Experts& experts) {
    read({experts.in}, for_product(codec_for(program_, experts, precise_)));
    read({experts.routes}, Form::wide);
  }
  void note(const op::Combine& combine) { read({combine.in, combine.routes}, Form::wide); }
  void note(const op::Mix& mix) { all_wide(mix.out, {mix.stream, mix.branch}); }
  void note(const op::SoftCap& cap) { read({cap.in}, Form::wide); }
  void note(const op::PickRows& pick) { read({pick.in}, like(pick.out)); }
  void note(const op::Sample& sample) { read({sample.logits}, Form::wide); }
  void note(const op::AllSum& sum) { all_wide(sum.out, {sum.in}); }
  void note(const op::AllGather& gather) { all_wide(gather.out, {gather.in}); }
  void note(const op::Send& send) { read({send.in}, Form::wide); }
  void note(const op::Receive& receive) { all_wide(receive.out, {}); }
  void note(const op::ExportRows& rows) { read({rows.in}, Form::wide); }
  void note(const op::ImportRows& rows) { all_wide(rows.out, {}); }

  const Program& program_;
  bool precise_;
  std::vector<Demand> all_;
};

}  // namespace

Codec codec_for(const Program& program, const op::Experts& experts, bool precise) {
  const WeightSlice& first = program[experts.experts[0].gate];
  for (const op::Experts::Expert& expert : experts.experts) {
    for (const MatrixId id : {expert.gate, expert.up, expert.down}) {
      if (program[id].format != first.format) return Codec::general;
    }
  }
  return codec_for(first, precise);
}

bool attends_on_tensor_cores(const op::Attention& attention, bool precise) {
  return !precise && suits_tensor_cores(attention.head_dim);
}

Values::Values(const Program& program, const StepLimits& limits, bool precise, Schedule& schedule) {
  Demands demands(program, precise);
  for (const ValueType& type : program.values) {
    const Demands::Demand demand = demands[static_cast<Value>(entries_.size())];
    const size_t rows = type.rows == Rows::tokens ? limits.tokens : limits.output_rows;
    const bool is_wide = precise || demand.is_wide;
    Entry entry{schedule.new_rows(rows, type.width, !is_wide)};
    if (demand.narrow_readers != 0) entry.narrow = is_wide ? schedule.new_rows(rows, type.width, true) : entry.home;
    entry.home_readers = demand.other_readers + (is_wide ? 0 : demand.narrow_readers);
    entries_.push_back(entry);
  }
}

}  // namespace yoke::cuda

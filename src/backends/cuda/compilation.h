// What the operations are compiled into, and the function that compiles each.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "backends/cuda/blas.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/exchanger.h"
#include "backends/cuda/guess_keeper.h"
#include "backends/cuda/row_fuser.h"
#include "backends/cuda/sampling.h"
#include "backends/cuda/weights.h"

namespace yoke::cuda {

// Dense FP32 rows that kernels read or write in place, so that a graph need not stop for the host.
struct HostRows {
  Memory memory;
  size_t width = 0;
  Rows kind = Rows::tokens;

  View reserve(size_t most_rows, int row_width, Rows row_kind) {
    width = row_width, kind = row_kind;
    memory = Memory::pinned(most_rows * width * sizeof(float), "hidden states");
    return {memory.data(), row_width};
  }
};

struct Compilation {
  Compilation(Program compiled, const WeightSource& source, BackendOptions backend_options, Group& own_group, int gpu,
              std::span<const CudaIdentity> identities);

  size_t most_rows(Rows rows) const {
    return rows == Rows::tokens ? options.limits.tokens : options.limits.output_rows;
  }
  int width(Value value) const { return static_cast<int>(program[value].width); }
  Buffer* home(Value value) { return values[value].home; }
  // The value in BF16 or, if not `narrow`, in FP32.
  Buffer* operand(Value value, bool narrow);
  // The operation that follows the one that writes `value`, if it is an `Op` and the only one that reads `value`.
  template <class Op>
  const Op* sole_reader_after(Value value) {
    const auto writes_it = [&](const auto& each) {
      if constexpr (requires { each.out; }) return each.out == value;
      return false;
    };
    const auto writer =
        std::ranges::find_if(program.operations, [&](const Operation& each) { return std::visit(writes_it, each); });
    const Op* next = writer + 1 == program.operations.end() ? nullptr : std::get_if<Op>(&writer[1]);
    const bool has_one_reader = values[value].home_readers == 1 && values[value].narrow == nullptr;
    return next != nullptr && next->in == value && has_one_reader ? next : nullptr;
  }
  // Adds a task after the row operations that are still open.
  void add(Rows rows, const std::vector<Buffer*>& buffers, Schedule::Task task);

  const Program program;
  const BackendOptions options;
  Group& group;
  const Stream stream;
  const Queue& queue = stream.queue();
  Weights weights;
  Cache cache;
  GuessKeeper keeper{options.limits, stream};
  Batch batch;
  Schedule schedule;
  Values values;
  RowFuser fuser;
  Exchanger exchanger;
  std::optional<Blas> blas;
  ProgramPart part = ProgramPart::model;  // Being compiled.
  std::map<ProgramPart, DeviceSampler> samplers;
  HostRows imported_rows;
  std::map<ProgramPart, HostRows> exported_rows;
  std::map<std::pair<RotationId, size_t>, Buffer*> turns;  // By rotation and head size.
  struct {
    std::optional<Value> value;
    bool are_settled = false;            // See Product::follows_routing.
  } routes;                              // The latest.
  std::optional<size_t> end_of_product;  // The size of the schedule after the latest product on tensor cores.
  std::vector<float> gathered;           // Where the host joins the parts of an all-gather.
  uint64_t expert_bytes_sent = 0;
  std::set<Value> done_early;  // The results of operations that were compiled with an earlier one.
};

void compile(Compilation& c, const op::Embed& embed);
void compile(Compilation& c, const op::Zeros& zeros);
void compile(Compilation& c, const op::Norm& norm);
void compile(Compilation& c, const op::Linear& linear);
void compile(Compilation& c, const op::Gate& gate);
void compile(Compilation& c, const op::Rope& rope);
void compile(Compilation& c, const op::ScaleByPosition& scaling);
void compile(Compilation& c, const op::Attention& attention);
void compile(Compilation& c, const op::Convolution& convolution);
void compile(Compilation& c, const op::DeltaRule& rule);
void compile(Compilation& c, const op::Route& route);
void compile(Compilation& c, const op::Experts& experts);
void compile(Compilation& c, const op::Combine& combine);
void compile(Compilation& c, const op::Mix& mix);
void compile(Compilation& c, const op::SoftCap& cap);
void compile(Compilation& c, const op::PickRows& pick);
void compile(Compilation& c, const op::Sample& sample);
void compile(Compilation& c, const op::AllSum& sum);
void compile(Compilation& c, const op::AllGather& gather);
void compile(Compilation& c, const op::Send& send);
void compile(Compilation& c, const op::Receive& receive);
void compile(Compilation& c, const op::ExportRows& exported);
void compile(Compilation& c, const op::ImportRows& imported);

}  // namespace yoke::cuda

#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/cpu/exchanger.h"
#include "backends/cpu/page_store.h"
#include "backends/cpu/products.h"
#include "program/backend.h"

namespace yoke::cpu {

// What the operations of one Program share, while they are compiled into its schedule and while that runs.
struct Compilation {
  Compilation(const Program& compiled, const WeightSource& source, const BackendOptions& backend_options,
              const Kernels& chosen_kernels, Group& own_group);

  const Program program;
  const BackendOptions options;
  const Kernels& kernels;
  Group& group;
  Exchanger exchanger{group, program.share.team};
  ThreadPool pool;
  const PackedMatrices matrices;
  const Multiplier multiplier;
  PageStore pages;
  Schedule schedule;
  Batch batch;
  std::map<RotationId, Buffer*> rotation_tables;
  ProgramPart part = ProgramPart::model;  // Being compiled.

  size_t most_rows(Rows rows) const {
    return rows == Rows::tokens ? options.limits.tokens : options.limits.output_rows;
  }
  Buffer* operator[](Value id) const { return values_[static_cast<size_t>(id)]; }
  const PackedMatrix* operator[](MatrixId id) const { return &matrices[static_cast<size_t>(id)]; }
  const float* operator[](std::optional<VectorId> id) const {
    return id ? vectors_[static_cast<size_t>(*id)].data() : nullptr;
  }

 private:
  std::vector<Buffer*> values_;  // Dense FP32 rows.
  std::vector<std::vector<float>> vectors_;
};

// Each adds the tasks of an operation to the schedule.
void compile(Compilation& c, const op::Embed& embed);
void compile(Compilation& c, const op::Zeros& zeros);
void compile(Compilation& c, const op::Norm& norm);
void compile(Compilation& c, std::span<const op::Linear> linears);  // Of one input.
void compile(Compilation& c, const op::Gate& gate);
void compile(Compilation& c, const op::Rope& rope);
void compile(Compilation& c, const op::ScaleByPosition& scaling);
void compile(Compilation& c, const op::Attention& attention);
void compile(Compilation& c, const op::Convolution& convolution);
void compile(Compilation& c, const op::DeltaRule& rule);
void compile(Compilation& c, const op::Route& route);
void compile(Compilation& c, const op::Experts& experts);
void compile(Compilation& c, const op::Combine& combine);
void compile(Compilation& c, const op::SoftCap& cap);
void compile(Compilation& c, const op::Mix& mix);
void compile(Compilation& c, const op::PickRows& pick);
void compile(Compilation& c, const op::Sample& sample);
void compile(Compilation& c, const op::AllSum& sum);
void compile(Compilation& c, const op::AllGather& gather);
void compile(Compilation& c, const op::Send& send);
void compile(Compilation& c, const op::Receive& receive);
void compile(Compilation& c, const op::ExportRows& rows);
void compile(Compilation& c, const op::ImportRows& rows);

}  // namespace yoke::cpu

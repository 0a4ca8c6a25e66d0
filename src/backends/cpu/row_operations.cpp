// The operations that treat each row alone.
#include <algorithm>
#include <cmath>

#include "backends/cpu/compilation.h"

namespace yoke::cpu {
namespace {

// For each token, the cosines and then the sines of its pairs. Computed once in a Step, for all layers.
Buffer* rotation_table(Compilation& c, RotationId id) {
  Buffer*& table = c.rotation_tables[id];
  if (table != nullptr) return table;
  const Rotation& rotation = c.program[id];
  const size_t pairs = rotation.frequencies.size();
  table = &c.schedule.new_buffer(c.most_rows(Rows::tokens), 2 * pairs * sizeof(float));
  c.schedule.add_row_task(Rows::tokens, {table}, [&c, &rotation, pairs, out = table](size_t row, const Worker&) {
    for (size_t i = 0; i < pairs; ++i) {
      const float angle = static_cast<float>(c.batch.rows[row].position) * rotation.frequencies[i];
      out->row(row)[i] = std::cos(angle) * rotation.amplitude;
      out->row(row)[pairs + i] = std::sin(angle) * rotation.amplitude;
    }
  });
  return table;
}

void rotate_adjacent(const float* in, const float* cosines, const float* sines, size_t pairs, float* out) {
  for (size_t i = 0; i < pairs; ++i) {
    out[2 * i] = in[2 * i] * cosines[i] - in[2 * i + 1] * sines[i];
    out[2 * i + 1] = in[2 * i] * sines[i] + in[2 * i + 1] * cosines[i];
  }
}

}  // namespace

void compile(Compilation& c, const op::Embed& embed) {
  Buffer* out = c[embed.out];
  const PackedMatrix* table = c[embed.table];
  const Range own = Range{0, table->rows}.shifted(embed.first_token);
  c.schedule.require_scratch(PackedMatrix::kRowScratchBytes);
  c.schedule.add_row_task(Rows::tokens, {out}, [&c, out, table, own](size_t row, const Worker& worker) {
    if (const size_t token = c.batch.rows[row].token; own.contains(token)) {
      table->read_row(token - own.begin, c.kernels.lanes, worker.scratch, out->row(row));
    } else {
      std::fill_n(out->row(row), table->columns, 0);
    }
  });
}

void compile(Compilation& c, const op::Zeros& zeros) {
  Buffer* out = c[zeros.out];
  const auto [width, rows] = c.program[zeros.out];
  c.schedule.add_row_task(rows, {out},
                          [out, count = width](size_t row, const Worker&) { std::fill_n(out->row(row), count, 0); });
}

void compile(Compilation& c, const op::Norm& norm) {
  Buffer *in = c[norm.in], *out = c[norm.out];
  const ValueType type = c.program[norm.in];
  c.schedule.add_row_task(
      type.rows, {in, out}, [=, run = c.kernels.norm, gain = c[norm.gain]](size_t row, const Worker&) {
        for (size_t first = 0; first < type.width; first += norm.group) {
          run(in->row(row) + first, norm.group, gain, norm.gain_first, norm.epsilon, norm.scale, out->row(row) + first);
        }
      });
}

void compile(Compilation& c, const op::Gate& gate) {
  Buffer *in = c[gate.in], *gates = c[gate.gate], *out = c[gate.out];
  const ValueType type = c.program[gate.in];
  const auto run = gate.activation == op::Activation::silu ? c.kernels.silu_gate : c.kernels.sigmoid_gate;
  const bool is_one_gate = c.program[gate.gate].width == 1;
  c.schedule.add_row_task(type.rows, {in, gates, out}, [=, scale = c.kernels.scale](size_t row, const Worker&) {
    if (!is_one_gate) return run(in->row(row), gates->row(row), type.width, out->row(row));
    float factor = 1;
    run(&factor, gates->row(row), 1, &factor);
    scale(in->row(row), factor, type.width, false, out->row(row));
  });
}

void compile(Compilation& c, const op::Rope& rope) {
  Buffer *in = c[rope.in], *out = c[rope.out], *table = rotation_table(c, rope.rotation);
  const Rotation& rotation = c.program[rope.rotation];
  const size_t width = c.program[rope.in].width, pairs = rotation.frequencies.size();
  const auto rotate = rotation.adjacent ? rotate_adjacent : c.kernels.rotate;
  c.schedule.add_row_task(Rows::tokens, {in, out, table}, [=](size_t row, const Worker&) {
    for (size_t first = 0; first < width; first += rope.head_dim) {
      const float* head = in->row(row) + first;
      rotate(head, table->row(row), table->row(row) + pairs, pairs, out->row(row) + first);
      std::copy(head + 2 * pairs, head + rope.head_dim, out->row(row) + first + 2 * pairs);
    }
  });
}

void compile(Compilation& c, const op::ScaleByPosition& scaling) {
  Buffer *in = c[scaling.in], *out = c[scaling.out];
  const size_t width = c.program[scaling.in].width;
  c.schedule.add_row_task(Rows::tokens, {in, out}, [&c, scaling, in, out, width](size_t row, const Worker&) {
    const size_t periods = c.batch.rows[row].position / scaling.period;
    c.kernels.scale(in->row(row), 1 + scaling.beta * std::log1p(static_cast<float>(periods)), width, false,
                    out->row(row));
  });
}

void compile(Compilation& c, const op::SoftCap& cap) {
  Buffer *in = c[cap.in], *out = c[cap.out];
  const ValueType type = c.program[cap.in];
  c.schedule.add_row_task(type.rows, {in, out}, [=, run = c.kernels.soft_cap](size_t row, const Worker&) {
    run(in->row(row), cap.scale, cap.cap, type.width, out->row(row));
  });
}

void compile(Compilation& c, const op::Mix& mix) {
  Buffer *stream = c[mix.stream], *branch = c[mix.branch], *out = c[mix.out];
  const float *stream_gain = c[mix.stream_gain], *branch_gain = c[mix.branch_gain];
  const ValueType type = c.program[mix.out];
  c.schedule.add_row_task(type.rows, {stream, branch, out}, [=, run = c.kernels.mix](size_t row, const Worker&) {
    run(stream->row(row), stream_gain, branch->row(row), branch_gain, type.width, out->row(row));
  });
}

void compile(Compilation& c, const op::PickRows& pick) {
  Buffer *in = c[pick.in], *out = c[pick.out];
  const size_t width = c.program[pick.in].width;
  c.schedule.add_row_task(Rows::outputs, {in, out}, [&c, in, out, width](size_t row, const Worker&) {
    std::copy_n(in->row(c.batch.output_rows[row]), width, out->row(row));
  });
}

}  // namespace yoke::cpu

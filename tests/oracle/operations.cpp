#include "oracle/operations.h"

#include <algorithm>
#include <cmath>

#include "program/sampler.h"

namespace yoke::oracle {
namespace {

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

// Stores `row` at the token's position, in place of all from there on, and returns the sequence's rows.
const std::vector<std::vector<float>>& remember(Machine& m, Value owner, const Token& token, std::vector<float> row) {
  auto& rows = m.states[token.sequence][owner];
  if (token.position > rows.size()) {
    fail("sequence {} continues at position {}, but holds {} tokens", token.sequence, token.position, rows.size());
  }
  rows.resize(token.position);
  rows.push_back(std::move(row));
  return rows;
}

void softmax(std::vector<double>& scores) {
  const double largest = std::ranges::max(scores);
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
}

}  // namespace

void run(Machine& m, const op::Embed& embed) {
  const Matrix& table = m[embed.table];
  for (size_t row = 0; row < m.tokens.size(); ++row) {
    const auto token = static_cast<size_t>(m.tokens[row].id);
    if (token >= embed.first_token && token < embed.first_token + table.rows) {
      std::ranges::copy(table[token - embed.first_token], m[embed.out][row].begin());
    }
  }
}

void run(Machine& m, const op::Zeros& zeros) { std::ranges::fill(m[zeros.out].values, 0); }

void run(Machine& m, const op::Norm& norm) {
  const std::vector<float>& in = m[norm.in].values;
  for (size_t first = 0; first < in.size(); first += norm.group) {
    double squares = 0;
    for (size_t i = 0; i < norm.group; ++i) {
      const double value = in[first + i] * (norm.gain_first ? m.element(norm.gain, i, 1) : 1);
      squares += value * value;
    }
    const double root = std::sqrt(squares / static_cast<double>(norm.group) + norm.epsilon);
    for (size_t i = 0; i < norm.group; ++i) {
      m[norm.out].values[first + i] = in[first + i] / root * m.element(norm.gain, i, 1) * norm.scale;
    }
  }
}

void run(Machine& m, const op::Linear& linear) {
  const Matrix &in = m[linear.in], &weight = m[linear.weight];
  for (size_t row = 0; row < in.rows; ++row) {
    for (size_t i = 0; i < weight.rows; ++i) {
      m[linear.out][row][i] = dot(weight[i], in[row]) + m.element(linear.bias, i, 0);
    }
  }
}

void run(Machine& m, const op::Gate& gate) {
  for (size_t i = 0; i < m[gate.in].values.size(); ++i) {
    const double x = m[gate.gate].values[i], sigmoid = 1 / (1 + std::exp(-x));
    m[gate.out].values[i] = (gate.activation == op::Activation::silu ? x * sigmoid : sigmoid) * m[gate.in].values[i];
  }
}

void run(Machine& m, const op::Rope& rope) {
  const Rotation& rotation = m.program[rope.rotation];
  const size_t pairs = rotation.frequencies.size();
  Matrix& out = m[rope.out] = m[rope.in];
  for (size_t row = 0; row < out.rows; ++row) {
    for (size_t head = 0; head < out.columns; head += rope.head_dim) {
      for (size_t i = 0; i < pairs; ++i) {
        // The angle is an FP32 product, as in the models' reference code.
        const double angle = static_cast<float>(m.tokens[row].position) * rotation.frequencies[i];
        float& first = out[row][head + (rotation.adjacent ? 2 * i : i)];
        float& second = out[row][head + (rotation.adjacent ? 2 * i + 1 : i + pairs)];
        const double x = first, y = second;
        first = (x * std::cos(angle) - y * std::sin(angle)) * rotation.amplitude;
        second = (x * std::sin(angle) + y * std::cos(angle)) * rotation.amplitude;
      }
    }
  }
}

void run(Machine& m, const op::Attention& attention) {
  const Matrix &queries = m[attention.queries], &keys = m[attention.keys], &values = m[attention.values];
  const size_t head_dim = attention.head_dim;
  for (size_t row = 0; row < queries.rows; ++row) {
    std::vector<float> keys_then_values(keys[row].begin(), keys[row].end());
    keys_then_values.insert(keys_then_values.end(), values[row].begin(), values[row].end());
    std::span visible = remember(m, attention.out, m.tokens[row], std::move(keys_then_values));
    if (attention.window != 0 && visible.size() > attention.window) visible = visible.last(attention.window);

    for (size_t head = 0; head < queries.columns / head_dim; ++head) {
      const size_t kv_column = (head + attention.head_offset) / attention.heads_per_kv * head_dim;
      const auto query = queries[row].subspan(head * head_dim, head_dim);
      std::vector<double> weights, sums(head_dim);
      for (const std::span<const float> past : visible) {
        weights.push_back(attention.scale * dot(query, past.subspan(kv_column, head_dim)));
      }
      softmax(weights);
      for (size_t past = 0; past < visible.size(); ++past) {
        for (size_t i = 0; i < head_dim; ++i) sums[i] += weights[past] * visible[past][keys.columns + kv_column + i];
      }
      std::ranges::copy(sums, &m[attention.out][row][head * head_dim]);
    }
  }
}

void run(Machine& m, const op::Mix& mix) {
  Matrix& out = m[mix.out];
  for (size_t row = 0; row < out.rows; ++row) {
    for (size_t i = 0; i < out.columns; ++i) {
      out[row][i] = m.element(mix.stream_gain, i, 1) * m[mix.stream][row][i] +
                    m.element(mix.branch_gain, i, 1) * m[mix.branch][row][i];
    }
  }
}

void run(Machine& m, const op::PickRows& pick) {
  for (size_t row = 0, next = 0; row < m.tokens.size(); ++row) {
    if (m.tokens[row].wants_output) std::ranges::copy(m[pick.in][row], m[pick.out][next++].begin());
  }
}

void run(Machine& m, const op::Sample& sample) {
  std::vector<float> logits = m[sample.logits].values;
  Sampler(m.group, m.program.share, sample.offsets, m.limits).run(m.step, logits, m.result);
}

void run(Machine& m, const op::AllSum& sum) {
  Matrix& out = m[sum.out] = m[sum.in];
  if (out.rows != 0) m.group.all_sum(m.program.share.team, out.values, SumPrecision::exact);
}

void run(Machine& m, const op::Send& send) {
  const auto bytes = std::as_bytes(std::span(m[send.in].values));
  if (bytes.empty()) return;
  for (const size_t rank : send.ranks) m.group.wait(m.group.start_send(rank, Lane::activations, bytes));
}

void run(Machine& m, const op::Receive& receive) {
  const auto bytes = std::as_writable_bytes(std::span(m[receive.out].values));
  if (!bytes.empty()) m.group.wait(m.group.start_receive(receive.rank, Lane::activations, bytes));
}

}  // namespace yoke::oracle

#include "oracle/operations.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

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
    const double x = m[gate.gate].values[m[gate.gate].columns == 1 ? i / m[gate.in].columns : i];
    m[gate.out].values[i] = (gate.activation == op::Activation::silu ? x : 1) * sigmoid(x) * m[gate.in].values[i];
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

void run(Machine& m, const op::ScaleByPosition& scaling) {
  Matrix& out = m[scaling.out] = m[scaling.in];
  for (size_t row = 0; row < out.rows; ++row) {
    const double periods =
        std::floor(static_cast<double>(m.tokens[row].position) / static_cast<double>(scaling.period));
    for (float& value : out[row]) value *= 1 + scaling.beta * std::log(1 + periods);
  }
}

void run(Machine& m, const op::Convolution& convolution) {
  const Matrix& in = m[convolution.in];
  for (size_t row = 0; row < in.rows; ++row) {
    const auto& inputs = remember(m, convolution.out, m.tokens[row], {in[row].begin(), in[row].end()});
    for (size_t column = 0; column < in.columns; ++column) {
      double sum = 0;
      for (size_t back = 0; back < std::min(convolution.length, inputs.size()); ++back) {
        sum += m.element(convolution.taps, (column + 1) * convolution.length - 1 - back, 0) *
               inputs[inputs.size() - 1 - back][column];
      }
      m[convolution.out][row][column] = sum * sigmoid(sum);
    }
  }
}

void run(Machine& m, const op::DeltaRule& rule) {
  const size_t heads = m[rule.a].columns, keys = rule.key_dim, values = rule.value_dim;
  const size_t key_width = (m[rule.qkv].columns - heads * values) / 2;
  std::map<SequenceId, std::vector<std::vector<double>>> guessed;
  for (size_t row = 0; row < m.tokens.size(); ++row) {
    const Token& token = m.tokens[row];
    std::vector<double>& certain = m.delta_states[token.sequence][rule.out];
    if (token.position == 0) certain.assign(heads * keys * values, 0);
    auto& chain = guessed[token.sequence];
    std::vector<double>& states = token.is_guess ? chain.emplace_back(chain.empty() ? certain : chain.back()) : certain;
    for (size_t head = 0; head < heads; ++head) {
      const size_t first = (head + rule.head_offset) / rule.heads_per_key * keys;
      const auto q = m[rule.qkv][row].subspan(first, keys), k = m[rule.qkv][row].subspan(key_width + first, keys);
      const double q_norm = std::sqrt((dot(q, q) + 1e-6) * static_cast<double>(keys)),
                   k_norm = std::sqrt(dot(k, k) + 1e-6);
      const double softplus = std::log1p(std::exp(m[rule.a][row][head] + m.element(rule.a_bias, head, 0)));
      const double decay = std::exp(-std::exp(m.element(rule.log_rate, head, 0)) * softplus);
      for (size_t j = 0; j < values; ++j) {
        const auto state = [&](size_t i) -> double& { return states.at((head * keys + i) * values + j); };
        double recalled = 0, out = 0;
        for (size_t i = 0; i < keys; ++i) recalled += (state(i) *= decay) * k[i] / k_norm;
        const double delta =
            sigmoid(m[rule.b][row][head]) * (m[rule.qkv][row][2 * key_width + head * values + j] - recalled);
        for (size_t i = 0; i < keys; ++i) out += (state(i) += k[i] / k_norm * delta) * q[i] / q_norm;
        m[rule.out][row][head * values + j] = out;
      }
    }
  }
  if (m.step.part != ProgramPart::model) return;
  for (auto& [sequence, chain] : guessed) m.guessed_states[sequence][rule.out] = std::move(chain);
}

void run(Machine& m, const op::Route& route) {
  for (size_t row = 0; row < m.tokens.size(); ++row) {
    std::vector<double> scores;
    for (const double logit : m[route.logits][row]) scores.push_back(logit * route.logit_scale);
    if (route.scoring == op::Scoring::softmax) softmax(scores);
    if (route.scoring == op::Scoring::sigmoid) std::ranges::transform(scores, scores.begin(), sigmoid);
    std::vector<size_t> ids(scores.size());
    std::iota(ids.begin(), ids.end(), 0);
    std::ranges::stable_sort(ids, std::greater(),
                             [&](size_t id) { return scores[id] + m.element(route.selection_bias, id, 0); });
    double total = 1e-15;
    for (size_t slot = 0; slot < route.chosen; ++slot) total += scores[ids[slot]];
    for (size_t slot = 0; slot < route.chosen; ++slot) {
      m[route.out][row][slot] = ids[slot];
      m[route.out][row][route.chosen + slot] = scores[ids[slot]] / (route.normalise ? total : 1) * route.weight_scale;
    }
  }
}

void run(Machine& m, const op::Experts& experts) {
  for (size_t row = 0; row < m.tokens.size(); ++row) {
    for (size_t slot = 0; slot < m[experts.routes].columns / 2; ++slot) {
      const auto id = static_cast<size_t>(m[experts.routes][row][slot]);
      if (id < experts.first_expert || id >= experts.first_expert + experts.experts.size()) continue;
      const auto [gate, up, down] = experts.experts[id - experts.first_expert];
      std::vector<float> middle(m[gate].rows);
      for (size_t i = 0; i < middle.size(); ++i) {
        const double x = dot(m[gate][i], m[experts.in][row]);
        middle[i] = x * sigmoid(x) * dot(m[up][i], m[experts.in][row]);
      }
      for (size_t i = 0; i < m[down].rows; ++i) m[experts.out][row][slot * m[down].rows + i] = dot(m[down][i], middle);
    }
  }
}

void run(Machine& m, const op::Combine& combine) {
  Matrix& out = m[combine.out];
  const size_t chosen = m[combine.routes].columns / 2;
  for (size_t row = 0; row < out.rows; ++row) {
    for (size_t i = 0; i < out.columns; ++i) {
      double sum = 0;
      for (size_t slot = 0; slot < chosen; ++slot) {
        sum += double{m[combine.routes][row][chosen + slot]} * m[combine.in][row][slot * out.columns + i];
      }
      out[row][i] = sum;
    }
  }
}

void run(Machine& m, const op::SoftCap& cap) {
  for (float& value : (m[cap.out] = m[cap.in]).values) value = cap.cap * std::tanh(double{cap.scale} * value / cap.cap);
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

// As the sum of rows that are zero but for each member's part.
void run(Machine& m, const op::AllGather& gather) {
  Matrix& out = m[gather.out];
  for (size_t row = 0; row < out.rows; ++row) {
    std::ranges::copy(m[gather.in][row], out[row].data() + gather.offsets[m.program.share.member()]);
  }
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

void run(Machine& m, const op::ExportRows& rows) { m.result.rows = m[rows.in].values; }

void run(Machine& m, const op::ImportRows& rows) { m[rows.out].values = m.step.rows; }

}  // namespace yoke::oracle

#pragma once

#include <vector>

#include "program/program.h"
#include "program/step.h"

namespace yoke::cpu {

// The Step being run, laid out by rows.
struct Batch {
  struct Row {
    TokenId token;
    uint32_t position;
    const SequenceStep* sequence;
  };

  const Step* step = nullptr;
  StepResult* result = nullptr;
  std::vector<Row> rows;
  std::vector<uint32_t> output_rows;  // Indices into `rows`.

  explicit Batch(const StepLimits& limits) {
    rows.reserve(limits.tokens);
    output_rows.reserve(limits.output_rows);
  }

  void begin(const Step& new_step, StepResult& new_result) {
    step = &new_step;
    result = &new_result;
    rows.clear();
    output_rows.clear();
    for (const SequenceStep& sequence : step->sequences) {
      for (uint32_t i = 0; i < sequence.tokens.size(); ++i) {
        if (sequence.tokens.size() - i <= sequence.output_rows()) output_rows.push_back(rows.size());
        rows.push_back({sequence.tokens[i], sequence.position + i, &sequence});
      }
    }
  }

  size_t count(Rows kind) const { return kind == Rows::tokens ? rows.size() : output_rows.size(); }
};

}  // namespace yoke::cpu

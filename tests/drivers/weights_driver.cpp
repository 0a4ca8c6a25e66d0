// Reads one slice of one weight: weights_driver FOLDER QUANTIZATION NAME ROW ROW_END COLUMN COLUMN_END EXTENT...
// Prints a line with the format and the checkpoint's other tensors, separated by commas, and then the FP32 values.
#include <fmt/ranges.h>

#include <cstdio>
#include <string>
#include <vector>

#include "base/error.h"
#include "checkpoint/model_source.h"
#include "checkpoint/quantize.h"

namespace yoke {
namespace {

void run(const std::vector<std::string>& arguments) {
  const auto number = [&](size_t index) { return size_t{std::stoul(arguments.at(index))}; };
  WeightSpec weight{arguments.at(2)};
  for (size_t i = 7; i < arguments.size(); ++i) weight.shape.push_back(number(i));
  if (weight.shape.size() == 1) weight.role = WeightRole::gain;

  ModelSource source = locate_model(arguments[0], false);
  const std::shared_ptr<const WeightSource> original = source.open_original_weights();
  source.quantization = arguments[1];
  if (!source.quantization.empty()) {
    source.magnitudes = measure_magnitudes(*original, {&weight, 1}, parse_quantization(source.quantization));
  }
  const auto weights = source.with_quantization(original);
  const MatrixBlock block = weights->read(weight, {number(3), number(4)}, {number(5), number(6)});
  if (block.format != weights->format_of(weight)) fail("the block is not in the format that was announced");
  fmt::print("{},{}\n", block.format.name(), fmt::join(weights->tensors_besides({&weight, 1}), ","));
  std::vector<float> values(block.columns);
  for (size_t row = 0; row < block.rows; ++row) {
    block.decode_row(row, values);
    std::fwrite(values.data(), sizeof(float), values.size(), stdout);
  }
}

}  // namespace
}  // namespace yoke

int main(int argc, char** argv) {
  try {
    yoke::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

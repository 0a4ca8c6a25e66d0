// What a GPU can do at best for a model: prints its read bandwidth, and the time that cuBLASLt takes for just the dense
// products of a prompt in BF16, with the products of one input joined.
//
// Usage: yoke_gpu_ceilings MODEL SHARE_OF TOKENS
#include <algorithm>
#include <cstdio>
#include <map>

#include "backends/cuda/blas.h"
#include "backends/cuda/cuda_backend.h"
#include "backends/cuda/kernels/matrix.h"
#include "checkpoint/model_source.h"
#include "models/model.h"
#include "read.h"

namespace yoke::cuda {
namespace {

constexpr size_t kBufferBytes = size_t{4} << 30;

struct Shape {
  int rows = 0, columns = 0, tokens = 0;
};

double median_seconds(const Stream& stream, size_t runs, const auto& work) {
  std::vector<double> times;
  for (size_t run = 0; run <= runs; ++run) {
    const Clock::time_point start = Clock::now();
    work();
    stream.wait();
    if (run != 0) times.push_back(seconds_since(start));
  }
  std::ranges::sort(times);
  return times[runs / 2];
}

// Zeros would draw less power, and so run faster than real data does.
Memory random_values(const Stream& stream, float spread) {
  constexpr int kColumns = 1 << 16, kRows = kBufferBytes / 2 / kColumns;
  Memory values = Memory::on_device(kBufferBytes, "random values");
  const Memory scales = Memory::on_device(kRows * sizeof(float), "random values");
  generate(stream.queue(), {.spread = spread}, 0, 0,
           {.format = kBf16,
            .rows = kRows,
            .columns = kColumns,
            .codes = values.data(),
            .pitch = size_t{2} * kColumns,
            .row_scales = scales.data<float>()});
  stream.wait();
  return values;
}

std::map<Value, Shape> products_of(const std::string& name, size_t share_of, int tokens) {
  const ModelSource source = locate_model(name, true);
  const auto weights = source.open_original_weights();
  const auto model = make_model(source.config(), *weights);
  const Share share{
      .layers = {0, model->shape().layers}, .team = {0, share_of}, .proportions = std::vector(share_of, 1.0)};
  const Program program = build_program(*model, *weights, share);
  std::map<Value, Shape> shapes;
  for (const Operation& operation : program.operations) {
    if (const auto* linear = std::get_if<op::Linear>(&operation)) {
      Shape& shape = shapes[linear->in];
      shape = {shape.rows + static_cast<int>(program[linear->out].width), static_cast<int>(program[linear->in].width),
               program[linear->in].rows == Rows::tokens ? tokens : 1};
    }
  }
  return shapes;
}

void measure(const std::string& name, size_t share_of, int tokens) {
  if (find_cuda_devices().gpus.empty()) fail("there is no GPU to measure: {}", find_cuda_devices().fault);
  const Stream stream(0);
  if (!Blas::is_available()) fail("cuBLASLt was not found");
  Blas blas(stream);
  const Memory weights = random_values(stream, 0.02F), in = random_values(stream, 1.7F);
  const Memory out = Memory::on_device(kBufferBytes, "the products");
  const double read_s = median_seconds(stream, 9, [&] {
    for (int i = 0; i < 8; ++i) stream_through(stream.queue(), weights.data(), kBufferBytes);
  });
  const std::map<Value, Shape> shapes = products_of(name, share_of, tokens);
  const double products_s = median_seconds(stream, 3, [&] {
    for (const auto& [value, s] : shapes) {
      const auto view = [](const Memory& memory, int rows, int width) {
        if (size_t{2} * rows * round_up(width, 8) > kBufferBytes)
          fail("a product of {} by {} is too large", rows, width);
        return View{memory.data(), static_cast<int>(round_up(width, 8)), true};
      };
      blas.multiply(view(weights, s.rows, s.columns), s.rows, s.columns, view(in, s.tokens, s.columns), s.tokens,
                    view(out, s.tokens, s.rows), 1);
    }
  });
  fmt::print("{{\"device\": \"{}\", \"memory_bytes\": {}, \"read_bytes_per_s\": {}, \"products_s\": {}}}\n",
             describe_gpu(0), find_cuda_devices().gpus[0].installed_bytes, 8 * kBufferBytes / read_s, products_s);
}

}  // namespace
}  // namespace yoke::cuda

int main(int argc, char** argv) {
  try {
    if (argc != 4) yoke::fail("usage: yoke_gpu_ceilings MODEL SHARE_OF TOKENS");
    yoke::cuda::measure(argv[1], std::stoul(argv[2]), std::stoi(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

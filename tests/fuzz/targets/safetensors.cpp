// A safetensors header and the bytes that its data repeat; or an index of shards; or, if it is not JSON, a whole file.
#include "checkpoint/safetensors.h"

#include <cstring>

#include "base/json.h"
#include "checkpoint/stored_weights.h"
#include "fuzz/target.h"

namespace yoke::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostDataBytes = 1 << 15;

// Gives offsets to the tensors that have none, so that a new shape or type passes the check of its size.
std::string file_of(Json header, std::string_view pattern) {
  size_t end = 0;
  for (Json& entry : header) {
    if (!entry.contains("dtype") || !entry.contains("shape") || entry.contains("data_offsets")) continue;
    const std::string type = dump_json(entry["dtype"]);
    size_t bytes = type.ends_with("16\"") ? 2 : type.ends_with("32\"") ? 4 : type.ends_with("64\"") ? 8 : 1;
    for (const Json& extent : entry["shape"]) bytes *= extent.is_number_unsigned() ? extent.get<size_t>() : 1;
    entry["data_offsets"] = {end, end + bytes};
    end += bytes;
  }
  const std::string text = dump_json(header);
  const uint64_t length = text.size();
  std::string data(pattern.empty() ? "8" : pattern);
  while (data.size() < std::min(end, kMostDataBytes)) data += data;
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data.substr(0, end);
}

// A header from words in threes: a name, a type and a shape.
std::string header_of(std::string_view description) {
  const std::vector<std::string> words = words_of(description);
  Json header = {{"__metadata__", {{"format", "mlx"}}}};
  for (size_t i = 0; i < words.size(); i += 3) {
    header[words[i]] = {{"dtype", words[i + 1]}, {"shape", parse_json(words[i + 2], "a shape")}};
  }
  return dump_json(header);
}

// It holds two shards, and there is a third outside it.
fs::path make_model_folder() {
  const fs::path folder = scratch_folder() / "model";
  fs::create_directories(folder / "sub");
  const auto write = [](const fs::path& path, std::string_view tensors) {
    write_file(path, file_of(parse_json(header_of(tensors), "a header"), ""));
  };
  write(folder / "a", "w.weight BF16 [4,128]");
  write(folder / "sub/b", "n.weight F32 [128]");
  write(scratch_folder() / "outside", "outside F32 [1]");
  return folder;
}

void read_and_compare(const WeightSource& source, const WeightSpec& weight) {
  const size_t unit = source.format_of(weight).column_unit(), width = weight.columns();
  const MatrixBlock whole = source.read(weight, {0, weight.rows()}, {0, width});
  const Range rows{weight.rows() / 2, weight.rows()}, columns{unit < width ? unit : 0, width};
  const MatrixBlock part = source.read(weight, rows, columns);
  std::vector<float> expected(width), found(columns.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    whole.decode_row(rows.begin + row, expected);
    part.decode_row(row, found);
    check(std::memcmp(&expected[columns.begin], found.data(), found.size() * sizeof(float)) == 0,
          "a slice has the values of the whole");
  }
  whole.largest_magnitude();
  source.tensors_besides({&weight, 1});
}

}  // namespace

void exercise(std::string_view input) {
  static const fs::path kFolder = make_model_folder(), kIndex = kFolder / "model.safetensors.index.json";
  static const Config kConfig = Config::parse(R"({"quantization_config": {"quant_method": "fp8"}})", "config.json");
  static const std::vector<WeightSpec> kWeights = {
      {"w.weight", {4, 128}}, {"e.gate_up_proj", {2, 4, 128}}, {"n.weight", {128}, WeightRole::gain}};

  const auto [document, pattern] = split(input);
  Json header;
  accepts([&] { header = parse_json(document, "the header"); });
  fs::remove(kIndex);
  if (header.contains("weight_map")) {
    write_file(kIndex, document);
  } else {
    write_file(kFolder / "model.safetensors",
               header.is_object() ? file_of(std::move(header), pattern) : std::string(input));
  }

  const SafetensorsFolder files(kFolder);
  check(files.find("outside") == nullptr || files.find("outside")->file->path().filename() == "model.safetensors",
        "no shard is outside the folder");
  for (const auto& [name, tensor] : files.tensors()) {
    check(tensor.bytes <= tensor.file->size() && tensor.offset <= tensor.file->size() - tensor.bytes,
          "a tensor lies within its file");
  }
  const auto source = open_stored_weights(kFolder, kConfig);
  size_t read = 0;
  for (const WeightSpec& weight : kWeights) read += accepts([&] { read_and_compare(*source, weight); }) ? 1 : 0;
  if (read == 0) fail("the file has no weight that can be read");
}

std::vector<std::string> seeds() {
  std::vector<std::string> all = {R"({"weight_map": {"w.weight": "a", "n.weight": "sub/b"}})",
                                  file_of(parse_json(header_of("n.weight F16 [128]"), "a header"), "")};
  for (const char* tensors : {
           "w.weight BF16 [4,128] n.weight F32 [128] e.gate_up_proj F16 [2,4,128]",
           "w.weight F8_E4M3 [4,128] w.weight_scale F32 [4,1]",
           "w.weight F8_E4M3 [4,128] w.weight_scale_inv BF16 [1,1]",
           "w.weight F8_E4M3 [4,128] w.weight_scale U8 [4,4]",
           "w.weight U8 [4,64] w.weight_scale F8_E4M3 [4,8] w.weight_scale_2 F32 [] w.input_scale F32 []",
           "w.weight U32 [4,12] w.scales F16 [4,2] w.biases F16 [4,2]",
           "w.weight U32 [4,16] w.scales U8 [4,8] w.global_scale F32 []",
           "w.weight_packed I32 [4,16] w.weight_scale BF16 [4,4] w.weight_shape I64 [2]",
           "w.weight_packed I32 [4,32] w.weight_scale BF16 [4,1]",
           "w.weight_packed U8 [4,64] w.weight_scale F8_E4M3 [4,8] w.weight_global_scale F32 [1]",
           "w.weight_packed U8 [4,64] w.weight_scale F8_E8M0 [4,4]",
           "e.gate_up_proj F8_E4M3 [2,4,128] e.gate_up_proj_scale_inv F32 [2,1,1]",
           R"(e.gate_up_proj U8 [2,4,64] e.gate_up_proj_weight_scale F8_E4M3 [2,4,8]
              e.gate_up_proj_weight_scale_2 F32 [2,2])",
       }) {
    all.push_back(join(header_of(tensors), "81:3<5>"));
  }
  return all;
}

std::vector<std::string> dictionary() {
  return words_of(
      R"(dtype shape data_offsets __metadata__ weight_map F4 BOOL U8 I8 F8_E4M3 F8_E5M2 F8_E8M0 F16 BF16 U32 I32
    F32 I64 F64 w.qweight w.g_idx w.weight_zero_point .. ../ / ./ sub/ ../outside sub/../../outside outside)");
}

}  // namespace yoke::fuzz

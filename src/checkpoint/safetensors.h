#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/range.h"

namespace yoke {

struct StoredTensor {
  std::string name;
  std::string dtype;  // As safetensors spells it: BF16, U8, F8_E4M3...
  std::vector<size_t> shape;
  const InputFile* file = nullptr;
  uint64_t offset = 0, bytes = 0;  // Within the file.

  // Takes the tensor as rows of `row_bytes`, and copies the given bytes of the given rows, densely.
  void read(size_t row_bytes, Range rows, Range byte_range, std::span<std::byte> destination) const;
};

// The tensors of a checkpoint folder: model.safetensors, or the shards that its index names. Opening reads and checks
// only the headers.
class SafetensorsFolder {
 public:
  static constexpr uint64_t kMaxHeaderBytes = 100'000'000;

  explicit SafetensorsFolder(const std::filesystem::path& folder);
  SafetensorsFolder(const SafetensorsFolder&) = delete;
  SafetensorsFolder& operator=(const SafetensorsFolder&) = delete;

  const std::filesystem::path& folder() const { return folder_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  const StoredTensor* find(const std::string& name) const;
  // Whether the metadata says that MLX wrote the files.
  bool is_from_mlx() const { return is_from_mlx_; }

 private:
  void add_file(const std::filesystem::path& path);
  void add_shards(const std::filesystem::path& index_path);

  std::filesystem::path folder_;
  std::deque<InputFile> files_;
  std::map<std::string, StoredTensor> tensors_;
  bool is_from_mlx_ = false;
};

}  // namespace yoke

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace yoke {

struct TensorEntry {
  std::string name, dtype;
  std::vector<size_t> shape;
  uint64_t bytes = 0;
};

// A new safetensors file. Its layout is fixed first, so that parts of its tensors can come in any order, from any
// thread. The header comes last, so that a file with gaps never reads as a whole one.
class ShardWriter {
 public:
  ShardWriter(const std::filesystem::path& path, std::vector<TensorEntry> tensors,
              const std::map<std::string, std::string>& metadata);

  // `offset` counts from the start of the tensor.
  void write(const std::string& tensor, uint64_t offset, std::span<const std::byte> bytes) const;
  // Writes the header, and waits until the disk has it all.
  void finish() const;

 private:
  void write_at(uint64_t offset, std::span<const std::byte> bytes) const;
  void sync() const;

  std::filesystem::path path_;
  Descriptor descriptor_;
  std::string header_;
  std::map<std::string, uint64_t> offsets_;
};

}  // namespace yoke

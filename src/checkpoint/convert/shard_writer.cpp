#include "checkpoint/convert/shard_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "base/error.h"
#include "base/json.h"
#include "base/range.h"

namespace yoke {

ShardWriter::ShardWriter(const std::filesystem::path& path, std::vector<TensorEntry> tensors,
                         const std::map<std::string, std::string>& metadata)
    : path_(path), descriptor_(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_.number() < 0) fail("cannot write {}: {}", path.string(), system_error_text());
  // The format allows no padding, so this order is what keeps every tensor aligned for readers that map the file.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const TensorEntry& tensor) { return std::countr_zero(tensor.bytes | 8); });
  SortedJson entries = {{"__metadata__", metadata}};
  uint64_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    entries[tensor.name] = {
        {"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, offset + tensor.bytes}}};
    offsets_[tensor.name] = std::exchange(offset, offset + tensor.bytes);
  }
  header_ = entries.dump();
  header_.resize(round_up(header_.size(), 8), ' ');
}

void ShardWriter::write(const std::string& tensor, uint64_t offset, std::span<const std::byte> bytes) const {
  write_at(sizeof(uint64_t) + header_.size() + offsets_.at(tensor) + offset, bytes);
}

void ShardWriter::write_at(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_.number(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot write {}: {}", path_.string(), system_error_text());
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void ShardWriter::finish() const {
  sync();
  const uint64_t length = header_.size();
  write_at(sizeof length, std::as_bytes(std::span(header_)));
  write_at(0, std::as_bytes(std::span(&length, 1)));
  sync();
}

void ShardWriter::sync() const {
  if (::fsync(descriptor_.number()) != 0) fail("cannot write {}: {}", path_.string(), system_error_text());
}

}  // namespace yoke

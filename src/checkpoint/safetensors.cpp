#include "checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/error.h"
#include "base/json.h"

namespace yoke {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// 0 for a type that we do not know, which matters only if a model asks for that tensor.
size_t dtype_bits(const std::string& dtype) {
  static const std::map<std::string, size_t> kBits = {
      {"F4", 4},      {"BOOL", 8}, {"U8", 8},   {"I8", 8},   {"F8_E4M3", 8}, {"F8_E5M2", 8},
      {"F8_E8M0", 8}, {"U16", 16}, {"I16", 16}, {"F16", 16}, {"BF16", 16},   {"U32", 32},
      {"I32", 32},    {"F32", 32}, {"U64", 64}, {"I64", 64}, {"F64", 64}};
  const auto found = kBits.find(dtype);
  return found == kBits.end() ? 0 : found->second;
}

std::string read_header(const InputFile& file) {
  const std::string path = file.path().string();
  uint64_t length = 0;
  if (file.size() < sizeof length) fail("{} has only {} bytes: it is truncated; download it again", path, file.size());
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    fail("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path);
  }
  if (length > SafetensorsFolder::kMaxHeaderBytes) {
    fail("{} is not a safetensors file: its header claims {} bytes, past the limit of 100 MB", path, length);
  }
  if (length > file.size() - sizeof length) {
    fail("{} is truncated: it has {} bytes, fewer than its header's {}; download it again", path, file.size(), length);
  }
  std::string header(length, ' ');
  file.read(sizeof length, std::as_writable_bytes(std::span(header)));
  return header;
}

bool is_list_of_sizes(const SortedJson& entry, const char* key) {
  const auto list = entry.find(key);
  return list != entry.end() && list->is_array() && std::ranges::all_of(*list, &SortedJson::is_number_unsigned);
}

// The offset is relative to the end of the header.
StoredTensor parse_entry(const std::string& name, const SortedJson& entry, const InputFile& file) {
  if (!is_list_of_sizes(entry, "shape") || !is_list_of_sizes(entry, "data_offsets") ||
      entry["data_offsets"].size() != 2 || entry["data_offsets"][0] > entry["data_offsets"][1] ||
      !entry.contains("dtype") || !entry["dtype"].is_string()) {
    fail("{}: tensor {} lacks a valid dtype, shape or data_offsets", file.path().string(), name);
  }
  StoredTensor tensor{name, entry["dtype"], entry["shape"].get<std::vector<size_t>>(), &file, entry["data_offsets"][0]};
  tensor.bytes = entry["data_offsets"][1].get<uint64_t>() - tensor.offset;
  uint64_t bits = dtype_bits(tensor.dtype);
  bool overflow = false;
  for (const size_t extent : tensor.shape) overflow |= __builtin_mul_overflow(bits, extent, &bits);
  if (dtype_bits(tensor.dtype) != 0 && (overflow || bits / 8 != tensor.bytes)) {
    fail("{}: tensor {} has {} bytes, which does not fit its shape {} of {}", file.path().string(), name, tensor.bytes,
         entry["shape"].dump(), tensor.dtype);
  }
  return tensor;
}

}  // namespace

void StoredTensor::read(size_t row_bytes, Range rows, Range byte_range, std::span<std::byte> destination) const {
  if (rows.end * row_bytes > bytes || byte_range.end > row_bytes ||
      destination.size() != rows.size() * byte_range.size()) {
    fail("a slice lies outside tensor {}", name);
  }
  if (byte_range.size() == row_bytes) return file->read(offset + rows.begin * row_bytes, destination);
  for (size_t row = 0; row < rows.size(); ++row) {
    file->read(offset + (rows.begin + row) * row_bytes + byte_range.begin,
               destination.subspan(row * byte_range.size(), byte_range.size()));
  }
}

SafetensorsFolder::SafetensorsFolder(const std::filesystem::path& folder) : folder_(folder) {
  std::error_code ignored;
  if (const auto index = folder / "model.safetensors.index.json"; std::filesystem::exists(index, ignored)) {
    add_shards(index);
  } else if (const auto single = folder / "model.safetensors"; std::filesystem::exists(single, ignored)) {
    add_file(single);
  } else {
    fail("{} has neither model.safetensors nor model.safetensors.index.json; yoke reads only safetensors weights",
         folder.string());
  }
}

const StoredTensor* SafetensorsFolder::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

void SafetensorsFolder::add_file(const std::filesystem::path& path) {
  const InputFile& file = files_.emplace_back(path);
  const std::string header = read_header(file);
  const SortedJson entries = parse_sorted_json(header, "the header of " + path.string());
  if (!entries.is_object()) fail("the header of {} is not a JSON object", path.string());

  std::vector<StoredTensor> found;
  for (const auto& [name, entry] : entries.items()) {
    if (name == "__metadata__") {
      is_from_mlx_ |= entry.contains("format") && entry["format"] == "mlx";
    } else {
      found.push_back(parse_entry(name, entry, file));
    }
  }
  std::ranges::sort(found, {}, [](const StoredTensor& tensor) { return std::pair(tensor.offset, tensor.bytes); });

  const uint64_t data_begin = sizeof(uint64_t) + header.size(), data_bytes = file.size() - data_begin;
  uint64_t previous_end = 0;
  for (StoredTensor& tensor : found) {
    if (tensor.offset < previous_end) fail("{}: tensor {} overlaps another", path.string(), tensor.name);
    previous_end = tensor.offset + tensor.bytes;
    if (previous_end > data_bytes) {
      fail("{} is truncated: it has {} bytes, and tensor {} ends at byte {}; download it again", path.string(),
           file.size(), tensor.name, data_begin + previous_end);
    }
    tensor.offset += data_begin;
    if (const auto [other, added] = tensors_.try_emplace(tensor.name, tensor); !added) {
      fail("tensor {} is in both {} and {}", tensor.name, other->second.file->path().string(), path.string());
    }
  }
}

void SafetensorsFolder::add_shards(const std::filesystem::path& index_path) {
  const SortedJson index = parse_sorted_json(read_text_file(index_path), index_path.string());
  const auto weight_map = index.find("weight_map");
  if (weight_map == index.end() || !weight_map->is_object() ||
      !std::ranges::all_of(*weight_map, &SortedJson::is_string)) {
    fail("{} lacks a weight_map from tensor names to file names", index_path.string());
  }
  for (const std::filesystem::path shard : std::set<std::string>(weight_map->begin(), weight_map->end())) {
    if (shard.has_root_path() || std::ranges::count(shard, "..") != 0) {
      fail("{} names the shard {}, which is outside its folder", index_path.string(), shard.string());
    }
    add_file(folder_ / shard);
  }
  for (const auto& [name, shard] : weight_map->items()) {
    if (!tensors_.contains(name)) {
      fail("{} puts tensor {} in {}, which lacks it; the files are from different checkpoints", index_path.string(),
           name, shard.get<std::string>());
    }
  }
}

}  // namespace yoke

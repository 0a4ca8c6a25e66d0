#include "cluster/shipping/protocol.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "checkpoint/dialects/quantization_config.h"

namespace yoke::shipping {
namespace {

template <class Message>
Message decode(std::string_view bytes) {
  wire::Reader reader(bytes);
  uint32_t version = 0;
  reader(version);
  if (version != kProtocolVersion) {
    fail("the other end ships weights by version {} of the protocol, and this one by {}; run the same yoke on both",
         version, kProtocolVersion);
  }
  Message message;
  reader(message);
  reader.expect_end();
  return message;
}

bool is_known(WeightFormat format) {
  constexpr std::array kFixed = {kF32, kF16, kBf16, kFp8, kBlockFp8, kMxfp8, kNvfp4, kMxfp4};
  if (!format.has_biases()) return std::ranges::count(kFixed, format) != 0;
  return is_affine_width(format.bits) && is_affine_group(format.group) && WeightFormat{format.scale}.is_plain();
}

// Such that no count of its bytes or bits can overflow.
bool has_sane_shape(const WeightSpec& weight) {
  double values = 1;
  for (const size_t extent : weight.shape) values *= static_cast<double>(extent);
  return !weight.shape.empty() && values < 0x1p56;
}

bool lies_in_its_weight(const Piece& piece, const Catalog& catalog) {
  if (piece.weight >= catalog.weights.size()) return false;
  const auto& [spec, format] = catalog.weights[piece.weight];
  return !piece.rows.empty() && piece.rows.end <= spec.rows() && !piece.columns.empty() &&
         piece.columns.end <= spec.columns() && piece.columns.begin % format.column_unit() == 0;
}

template <class T>
void append(std::string& bytes, const std::vector<T>& values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

}  // namespace

uint64_t Catalog::total_bytes() const {
  uint64_t total = 0;
  for (const Piece& piece : pieces) total += bytes_of(piece);
  return total;
}

std::string encode(const FromHead& message) { return to_wire(kProtocolVersion, message); }
std::string encode(const FromRank& message) { return to_wire(kProtocolVersion, message); }

FromHead decode_from_head(std::string_view bytes) {
  auto message = decode<FromHead>(bytes);
  if (const auto* catalog = std::get_if<Catalog>(&message)) {
    const auto is_sound = [](const ListedWeight& weight) {
      return is_known(weight.format) && has_sane_shape(weight.spec);
    };
    const auto is_inside = [&](const Piece& piece) { return lies_in_its_weight(piece, *catalog); };
    if (!std::ranges::all_of(catalog->weights, is_sound) || !std::ranges::all_of(catalog->pieces, is_inside)) {
      fail("the head's list of weights is malformed");
    }
  }
  return message;
}

FromRank decode_from_rank(std::string_view bytes) { return decode<FromRank>(bytes); }

std::string read_payload(const WeightSource& source, const WeightSpec& weight, const Piece& piece) {
  MatrixBlock block = source.read(weight, piece.rows, piece.columns);
  if (std::ranges::adjacent_find(block.row_scales, std::not_equal_to()) == block.row_scales.end()) {
    block.row_scales.resize(1);
  }
  std::string payload;
  payload.reserve(block.rows * block.format.row_bytes(block.columns) + block.row_scales.size() * sizeof(float));
  append(payload, block.codes);
  append(payload, block.scales);
  append(payload, block.biases);
  append(payload, block.row_scales);
  return payload;
}

bool has_payload_size(std::string_view payload, const Catalog& catalog, const Piece& piece) {
  const uint64_t bytes = catalog.bytes_of(piece);
  return payload.size() == bytes + sizeof(float) || payload.size() == bytes + piece.rows.size() * sizeof(float);
}

void copy_from_payload(std::string_view payload, const Piece& piece, Range rows, size_t first_row, size_t first_column,
                       MatrixBlock& block) {
  using RowBytes = size_t (WeightFormat::*)(size_t) const;
  const auto copy_plane = [&](std::vector<std::byte>& plane, RowBytes row_bytes) {
    const size_t stride = (block.format.*row_bytes)(piece.columns.size());
    const size_t skipped = (block.format.*row_bytes)(first_column - piece.columns.begin);
    const size_t wanted = (block.format.*row_bytes)(block.columns);
    for (size_t row = rows.begin; row < rows.end && wanted != 0; ++row) {
      std::memcpy(&plane[(row - first_row) * wanted], &payload[(row - piece.rows.begin) * stride + skipped], wanted);
    }
    payload.remove_prefix(piece.rows.size() * stride);
  };
  copy_plane(block.codes, &WeightFormat::code_bytes);
  copy_plane(block.scales, &WeightFormat::scale_bytes);
  if (block.format.has_biases()) copy_plane(block.biases, &WeightFormat::scale_bytes);
  for (size_t row = rows.begin; row < rows.end; ++row) {
    const size_t index = payload.size() == sizeof(float) ? 0 : row - piece.rows.begin;
    std::memcpy(&block.row_scales[row - first_row], &payload[index * sizeof(float)], sizeof(float));
  }
}

}  // namespace yoke::shipping

// What a WeightSender and its rank say to each other.
//
//   head: Catalog, which for random weights is all
//   rank: Request, any number at once       head: Delivery for each, in any order
//   rank: Shipment, when it has finished    head: Farewell, which is always its last word
//
// The catalog cuts the share into pieces. A rank keeps each piece with a seal, which binds the piece's bytes to the
// state of the head's files. While a seal holds, the head is not asked. When it does not, the rank says what it has,
// and the head sends the piece only if its own differs. That one rule covers a damaged cache, a changed checkpoint and
// a copy of the checkpoint on the rank's machine.
#pragma once

#include <map>
#include <variant>

#include "cluster/digest.h"
#include "cluster/shipping/shipping.h"

namespace yoke::shipping {

inline constexpr uint32_t kProtocolVersion = 1;

struct ListedWeight {
  WeightSpec spec;
  WeightFormat format;

  void fields(auto& visit) {
    visit(spec.name, spec.shape, spec.role, format.code, format.bits, format.group, format.scale);
  }
};

struct Piece {
  uint32_t weight = 0;  // An index into the catalog's weights.
  uint32_t uses = 1;    // How many of the Program's slices hold it.
  Range rows, columns;

  void fields(auto& visit) { visit(weight, uses, rows, columns); }
};

struct Catalog {
  ModelSource model;           // Without its folder.
  Digest likeness{}, stamp{};  // See OpenCheckpoint.
  // The checkpoint's answers to everything that building the rank's Program asks of it.
  std::map<std::string, std::vector<size_t>> shapes;
  std::map<std::string, bool> prefixes;
  std::vector<ListedWeight> weights;
  std::vector<Piece> pieces;  // In the order in which back ends read them.

  void fields(auto& visit) { visit(model, likeness, stamp, shapes, prefixes, weights, pieces); }

  WeightFormat format_of(const Piece& piece) const { return weights[piece.weight].format; }
  uint64_t bytes_of(const Piece& piece) const {
    return piece.rows.size() * format_of(piece).row_bytes(piece.columns.size());
  }
  uint64_t total_bytes() const;
};

struct Request {
  uint32_t piece = 0;
  Digest held{};             // Of what the rank has for it, or zero.
  uint64_t found_bytes = 0;  // Found so far on the rank's own disk, for the progress bar.

  void fields(auto& visit) { visit(piece, held, found_bytes); }
};

struct Delivery {
  uint32_t piece = 0;
  Digest digest{};
  std::string payload;  // Empty if the rank holds the same.

  void fields(auto& visit) { visit(piece, digest, payload); }
};

// In place of the catalog or a delivery, when the head cannot read its checkpoint.
struct Denial {
  std::string reason;

  void fields(auto& visit) { visit(reason); }
};

struct Farewell {
  void fields(auto& /*visit*/) {}
};

using FromHead = std::variant<Catalog, Delivery, Denial, Farewell>;
using FromRank = std::variant<Request, Shipment>;

std::string encode(const FromHead& message);
std::string encode(const FromRank& message);
FromHead decode_from_head(std::string_view bytes);
FromRank decode_from_rank(std::string_view bytes);

// A piece's bytes, on the link and in the cache: its codes, scales, biases and row scales. Row scales that are all
// alike are given once.
std::string read_payload(const WeightSource& source, const WeightSpec& weight, const Piece& piece);
bool has_payload_size(std::string_view payload, const Catalog& catalog, const Piece& piece);
// Copies `rows` of the weight into `block`, which begins at the weight's row `first_row` and column `first_column`.
void copy_from_payload(std::string_view payload, const Piece& piece, Range rows, size_t first_row, size_t first_column,
                       MatrixBlock& block);

}  // namespace yoke::shipping

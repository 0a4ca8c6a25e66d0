#include "fuzz/mutation.h"

#include <array>

#include "base/json.h"
#include "fuzz/target.h"

namespace yoke::fuzz {
namespace {

constexpr std::array<uint64_t, 16> kEdges = {0,    1,     2,     3,          7,          63,         64,         128,
                                             4096, 65535, 65536, 0x7FFFFFFF, 0xFFFFFFFF, 1ULL << 32, 1ULL << 63, ~0ULL};

auto& pick(auto& items, Dice& dice) { return items[dice.below(items.size())]; }

void collect(Json& node, std::vector<Json*>& nodes) {
  nodes.push_back(&node);
  if (!node.is_structured()) return;
  for (Json& child : node) collect(child, nodes);
}

Json& random_node(Json& root, Dice& dice) {
  std::vector<Json*> nodes;
  collect(root, nodes);
  return *pick(nodes, dice);
}

std::optional<Json> document_of(std::string_view input) {
  std::optional<Json> document;
  accepts([&] { document = parse_json(split(input).document, "the input"); });
  return document;
}

Json random_number(Dice& dice) {
  constexpr std::array kOdd = {-1.0, -0.0, 0.5, 1e-45, 1e-320, 1e19, 1e39, 1e308, -1e308};
  const size_t kind = dice.below(5);
  if (kind == 0) return pick(kOdd, dice);
  if (kind == 1) return static_cast<int64_t>(pick(kEdges, dice));
  return kind == 2 ? pick(kEdges, dice) : dice.below(kind == 3 ? 10 : 130);
}

// `donor` is a part of a seed, or of the same document.
Json random_value(Json donor, const std::string& word, Dice& dice) {
  switch (dice.below(10)) {
    case 0:
      return nullptr;
    case 1:
      return dice.below(2) == 0;
    case 2:
      return random_number(dice);
    case 3:
      return dice.below(4) == 0 ? "" : word;
    case 4:
      return dice.below(2) == 0 ? Json::array() : Json::object();
    case 5:
      return Json::array({std::move(donor)});
    case 6:
      return Json::object({{word, std::move(donor)}});
    default:
      return donor;
  }
}

}  // namespace

Mutator::Mutator() : words_(dictionary()), seeds_(seeds()) {}

std::string Mutator::change_bytes(std::string bytes, Dice& dice) const {
  const size_t at = dice.below(bytes.size() + 1), length = std::min(dice.below(16), bytes.size() - at);
  const std::string& donor = pick(seeds_, dice);
  switch (dice.below(7)) {
    case 0:
      return bytes.erase(at, length);
    case 1:
      return bytes.insert(at, pick(words_, dice));
    case 2:
      return bytes.replace(at, length, pick(words_, dice));
    case 3:
      return bytes.insert(at, donor, dice.below(donor.size()), dice.below(64));
    case 4: {
      const size_t width = size_t{1} << dice.below(4);
      return bytes.replace(at, width, reinterpret_cast<const char*>(&pick(kEdges, dice)), width);
    }
    case 5:
      return bytes.insert(at, bytes.substr(at, length));
    default:
      return bytes.replace(at, 1, 1, static_cast<char>(dice.below(256)));
  }
}

std::optional<std::string> Mutator::change_document(std::string_view input, Dice& dice) const {
  std::optional<Json> root = document_of(input);
  if (!root) return std::nullopt;
  Json other = dice.below(2) == 0 ? *root : document_of(pick(seeds_, dice)).value_or(Json());
  const Json donor = random_node(other, dice);
  const std::string word = as_utf8(pick(words_, dice));
  Json& node = random_node(*root, dice);

  const size_t action = dice.below(5);
  const auto position = [&](const Json& parent) { return static_cast<ptrdiff_t>(dice.below(parent.size())); };
  if (action != 0 && node.is_number()) {
    node = random_number(dice);
  } else if (action != 0 && node.is_string()) {
    node = action == 1 ? word : as_utf8(change_bytes(node.get<std::string>(), dice));
  } else if (action == 0 || !node.is_structured()) {
    node = random_value(donor, word, dice);
  } else if (action == 1 && !node.empty()) {
    node.erase(std::next(node.begin(), position(node)));
  } else if (node.is_array()) {
    node.push_back(action == 2 && !node.empty() ? Json(node[position(node)]) : random_value(donor, word, dice));
  } else if (action != 2 && donor.is_object() && !donor.empty()) {
    const auto member = std::next(donor.begin(), position(donor));
    node[member.key()] = *member;
  } else {
    node[word] = random_value(donor, word, dice);
  }
  return dump_json(*root).append(input.substr(split(input).document.size()));
}

}  // namespace yoke::fuzz

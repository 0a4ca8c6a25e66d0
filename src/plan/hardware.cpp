#include "plan/hardware.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace yoke {

double RateCurve::flops_per_s(double tokens) const {
  const auto above = std::ranges::lower_bound(points, tokens, {}, &Point::tokens);
  if (above == points.begin()) return above->flops_per_s;
  const Point& below = *std::prev(above);
  if (above == points.end()) return below.flops_per_s;
  const double part = (tokens - below.tokens) / (above->tokens - below.tokens);
  return tokens / std::lerp(below.tokens / below.flops_per_s, above->tokens / above->flops_per_s, part);
}

const RateCurve* NodeSpeed::product_curve(WeightFormat format) const {
  const RateCurve* similar = nullptr;
  for (const ProductSpeed& product : products) {
    if (product.curve.points.empty()) continue;
    if (product.format == format) return &product.curve;
    if (product.format.code == format.code && product.format.bits == format.bits) similar = &product.curve;
  }
  return similar;
}

const LinkModel& Hardware::link_between(size_t one, size_t other) const {
  const auto pair = std::ranges::find_if(
      pairs, [&](const Pair& each) { return std::minmax(each.one, each.other) == std::minmax(one, other); });
  return pair == pairs.end() ? link : pair->link;
}

std::string Hardware::label(size_t node) const {
  std::string name = nodes[node].name;
  std::ranges::replace_if(name, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, '?');
  return name.empty() ? fmt::format("node {}", node) : fmt::format("node {} ({})", node, name);
}

}  // namespace yoke

#include "program/arena.h"

#include <map>

namespace yoke {

// Each buffer takes the lowest gap among those that are alive when it is born.
size_t assign_offsets(std::vector<Tenancy*> tenancies) {
  std::erase_if(tenancies, [](const Tenancy* each) { return each->first_use == SIZE_MAX || each->bytes == 0; });
  std::ranges::stable_sort(tenancies, {}, &Tenancy::first_use);
  std::map<size_t, const Tenancy*> alive;
  size_t total = 0;
  for (Tenancy* born : tenancies) {
    std::erase_if(alive, [&](const auto& entry) { return entry.second->last_use < born->first_use; });
    born->offset = 0;
    for (const auto& [offset, other] : alive) {
      if (born->offset + born->bytes <= offset) break;
      born->offset = offset + other->bytes;
    }
    alive.emplace(born->offset, born);
    total = std::max(total, born->offset + born->bytes);
  }
  return total;
}

}  // namespace yoke

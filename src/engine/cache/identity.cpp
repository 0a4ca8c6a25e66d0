#include "engine/cache/identity.h"

#include <algorithm>
#include <map>

#include "base/version.h"
#include "base/wire.h"
#include "checkpoint/weight_files.h"

namespace yoke {

CacheTraits cache_traits(const Deployment& deployment) {
  return {widest_window(deployment.costs), has_recurrent_state(deployment.costs),
          std::ranges::none_of(deployment.loads, [](const Load& load) { return load.device.starts_with("mlx"); })};
}

DiskCacheOptions disk_cache_options(const Deployment& deployment, std::span<const Report> ranks,
                                    const std::filesystem::path& folder, uint64_t most_bytes) {
  DiskCacheOptions options{.folder = folder / "prefixes", .most_bytes = most_bytes, .ranks = ranks.size()};
  wire::Writer write(options.identity);
  const ModelSource& source = deployment.loads.front().model;
  write(std::string(version()), kPageTokens, source.config_text, source.draft_config_text, source.random_weights,
        source.quantization, describe_weight_files(source));
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    // The instruction set decides the layout of a page. What follows a comma, such as the thread count, does not.
    const std::string& device = ranks[rank].device;
    write(deployment.loads[rank].share, deployment.loads[rank].options.precise, device.substr(0, device.find(',')));
    write(deployment.nodes[rank].description.release);
    const ProgramCost& cost = deployment.costs[rank];
    const std::array bytes = {cost.page_bytes(PagePool::full), cost.page_bytes(PagePool::window), cost.state_bytes()};
    for (size_t store = 0; store < kStores; ++store) options.block_bytes[store] += bytes[store];
  }
  return options;
}

}  // namespace yoke

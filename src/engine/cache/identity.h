// What the caches need to know of a Deployment.
#pragma once

#include "cluster/deployment.h"
#include "engine/cache/disk_cache.h"

namespace yoke {

CacheTraits cache_traits(const Deployment& deployment);

// The identity covers this program's version, the config, the weight files' names, sizes and times, the quantisation,
// the precision, and each rank's share, device and release.
DiskCacheOptions disk_cache_options(const Deployment& deployment, std::span<const Report> ranks,
                                    const std::filesystem::path& folder, uint64_t most_bytes);

}  // namespace yoke

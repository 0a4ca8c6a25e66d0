#pragma once

#include <string>
#include <vector>

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/remote_repository.h"
#include "checkpoint/hub/repository_cache.h"

namespace yoke::hub {

// One commit on its way from a hub into the cache.
struct Transfer {
  const RemoteRepository& remote;
  const RepositoryCache& cache;
  std::string repository, commit;
  Listing listing;
};

// Puts these files of the listing into the snapshot, downloading those whose contents the cache lacks.
// `label` is a word for them, such as "weights".
void download_files(const Transfer& transfer, const std::vector<std::string>& paths, const std::string& label);

}  // namespace yoke::hub

#include "checkpoint/weight_files.h"

#include <filesystem>

namespace yoke {

WeightFiles describe_weight_files(const ModelSource& source) {
  namespace fs = std::filesystem;
  WeightFiles files;
  if (source.random_weights) return files;
  if (source.has_draft()) files = describe_weight_files(source.draft());
  std::error_code error, ignored;
  for (fs::recursive_directory_iterator entry(source.folder, fs::directory_options::skip_permission_denied, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    if (entry->path().extension() != ".safetensors" || !entry->is_regular_file(ignored)) continue;
    files[fs::canonical(entry->path(), ignored)] = {entry->file_size(ignored),
                                                    entry->last_write_time(ignored).time_since_epoch().count()};
  }
  return files;
}

}  // namespace yoke

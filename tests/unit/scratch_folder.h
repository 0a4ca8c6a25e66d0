#pragma once

#include <unistd.h>

#include <filesystem>
#include <string>
#include <vector>

namespace yoke {

// A path that is free at first, and removed at the end.
struct ScratchFolder {
  ScratchFolder() = default;
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  std::vector<std::filesystem::path> files(std::string_view extension = "") const {
    std::vector<std::filesystem::path> found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path)) {
      if (entry.is_regular_file() && entry.path().string().ends_with(extension)) found.push_back(entry);
    }
    return found;
  }

  // Thousands of small files are synced, which is quick only in memory.
  static std::filesystem::path parent() {
    return access("/dev/shm", W_OK) == 0 ? "/dev/shm" : std::filesystem::temp_directory_path();
  }

  static inline int count = 0;
  const std::filesystem::path path =
      parent() / ("yoke caché " + std::to_string(getpid()) + "-" + std::to_string(++count));
};

}  // namespace yoke

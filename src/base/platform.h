// Everything that depends on the operating system beyond POSIX.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace yoke {

struct Processors {
  // Those that this process may run on: one of each physical core first, then their hyper-thread siblings.
  std::vector<int> ids;
  // How many threads are worth running: the physical cores, or a control group's lower quota.
  size_t useful_threads = 1;
};
Processors available_processors();

// A wish: failure is ignored.
void pin_current_thread(int processor);

// Installed memory, or a control group's lower limit, in bytes.
uint64_t memory_limit();
// The most memory that this process has had resident, in bytes.
uint64_t peak_resident_bytes();

void prefer_huge_pages(void* memory, size_t bytes);

std::filesystem::path current_executable();

std::string host_name();
// The same for all processes under one running kernel, whatever their containers, and for no others.
std::string machine_id();
// The most memory that this process may lock, as RDMA does with its buffers, in bytes.
uint64_t locked_memory_limit();
// Such as "mlx5_0", in order.
std::vector<std::string> rdma_device_names();

// A file in `folder` that has no name, and so vanishes with this process. Returns its descriptor, or -1 where the file
// system has no such files.
int open_nameless_file(const std::filesystem::path& folder);
bool give_file_a_name(int descriptor, const std::filesystem::path& path);

// Has this process killed when the thread that forked it ends. Safe between fork and exec.
void die_with_parent_thread();

}  // namespace yoke

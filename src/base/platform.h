// Everything that depends on the operating system beyond POSIX, except sockets (descriptors.h) and interfaces.
// machine_*.cpp have what each system tells in its own way, and platform_*.cpp what only Linux can do well.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <ctime>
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
// Leaves a thread only the time that nobody else wants. Also a wish.
void starve_thread(pthread_t thread);

// Whether this is an Arm processor with the SDOT instruction.
bool has_arm_dot_product();

// Installed memory, or a control group's lower limit, in bytes.
uint64_t memory_limit();
// The most memory that this process has had resident, in bytes.
uint64_t peak_resident_bytes();
// What it has now or, where the system does not say, that peak.
uint64_t resident_bytes();

void prefer_huge_pages(void* memory, size_t bytes);

std::filesystem::path current_executable();
// The program's name first.
std::vector<std::string> command_line();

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

struct FileTimes {
  timespec modified, changed;  // The contents; and those or anything else about the file.
};
FileTimes times_of(const struct stat& status);

bool can_die_with_parent_thread();
// Has this process killed when the thread that forked it ends. Safe between fork and exec.
void die_with_parent_thread();

}  // namespace yoke

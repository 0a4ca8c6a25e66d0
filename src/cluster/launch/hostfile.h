// MLX's hostfile: a JSON array of hosts in rank order, or an object with `hosts`, `backend` and `envs`.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace yoke {

struct Host {
  std::string ssh;               // What ssh is given: a name, an address or user@name.
  std::vector<std::string> ips;  // Need not be reachable from every other host.
  // Empty, or for each rank this host's own RDMA devices that lead to it: none, or one for each cable.
  std::vector<std::vector<std::string>> rdma;

  bool operator==(const Host&) const = default;
};

struct Hostfile {
  std::string backend;            // Empty, ring, jaccl, jaccl-ring, mpi or nccl.
  std::vector<std::string> envs;  // KEY=VALUE
  std::vector<Host> hosts;        // At least one.

  bool operator==(const Hostfile&) const = default;
};

// These throw an Error that names the file, the host and the field.
Hostfile parse_hostfile(std::string_view text, std::string_view source);
Hostfile read_hostfile(const std::filesystem::path& path);

// JSON in the object form, which MLX reads too.
std::string format_hostfile(const Hostfile& hostfile);

// What is wrong with a value, as in "expected ...", or nothing. Flags are held to the same rules as the file.
std::string_view fault_in_ssh_target(std::string_view target);
std::string_view fault_in_backend(std::string_view backend);
std::string_view fault_in_env(std::string_view assignment);

bool is_ip_address(std::string_view text);

}  // namespace yoke

// Preloaded into yoke, this stands in for what MLX's Linux build lacks, or makes it wrong. STAND_IN names the part:
//
//   jaccl, jaccl-fails, jaccl-hangs   It reads jaccl's settings, uses the side channel, and is really a TCP ring
//   metal                             A GPU whose working set is STAND_IN_BYTES. Nothing can run on it
//   wrong-decode, wrong-sum           Attention is a little off for a lone query, or a sum over ranks is
#include <arpa/inet.h>
#include <dlfcn.h>
#include <mlx/backend/metal/metal.h>
#include <mlx/distributed/ops.h>
#include <mlx/fast.h>
#include <mlx/ops.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>

namespace {

std::string setting(const char* name) { return std::getenv(name) != nullptr ? std::getenv(name) : ""; }

bool plays(const char* part) { return setting("STAND_IN").starts_with(part); }

template <class Function>
Function* original(Function* replacement) {
  Dl_info symbol{};
  dladdr(reinterpret_cast<void*>(replacement), &symbol);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol.dli_sname));
}

// With STAND_IN_SUBNET, rank r is host r + 1 of it.
std::string address_of(int rank) {
  return setting("STAND_IN_SUBNET").empty() ? "127.0.0.1" : setting("STAND_IN_SUBNET") + std::to_string(rank + 1);
}

uint16_t reserve_port(int rank) {
  const int reserved = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {inet_addr(address_of(rank).c_str())}};
  socklen_t size = sizeof address;
  if (bind(reserved, reinterpret_cast<sockaddr*>(&address), size) != 0) std::abort();
  getsockname(reserved, reinterpret_cast<sockaddr*>(&address), &size);
  setsockopt(reserved, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
  return ntohs(address.sin_port);
}

}  // namespace

// As on a Mac, each interface has an RDMA device that is named after it.
extern "C" void** ibv_get_device_list(int* count) {
  static std::vector<void*> devices;
  Dl_info caller{};
  dladdr(__builtin_return_address(0), &caller);
  *count = 0;
  if (std::string_view(caller.dli_fname).find(".so") != std::string_view::npos) return nullptr;  // Such as UCX.
  for (const auto* each = if_nameindex(); each->if_name != nullptr; ++each) {
    devices.push_back(new std::string(std::string("rdma_") + each->if_name));
  }
  *count = static_cast<int>(devices.size());
  return devices.data();
}
extern "C" const char* ibv_get_device_name(void* device) { return static_cast<std::string*>(device)->c_str(); }
extern "C" void ibv_free_device_list(void** /*devices*/) {}

namespace mlx::core {

bool distributed::is_available(const std::string& backend) {
  return backend == "jaccl" ? plays("jaccl") : original<bool(const std::string&)>(is_available)(backend);
}

// Leaves what jaccl would have read in STAND_IN_FOLDER/RANK.json.
distributed::Group distributed::init(bool strict, const std::string& /*backend*/, AllGatherFactory factory) {
  const std::string rank = setting("MLX_RANK"), path = setting("STAND_IN_FOLDER") + '/' + rank;
  if (rank == "1" && plays("jaccl-fails")) throw std::runtime_error("[jaccl] Could not find device rdma_en9");
  while (rank == "1" && plays("jaccl-hangs")) pause();
  std::ofstream(path + ".json") << R"({"ring": )" << (std::getenv("MLX_JACCL_RING") != nullptr ? "true" : "false")
                                << R"(, "devices": )" << std::ifstream(setting("MLX_IBV_DEVICES")).rdbuf() << '}';

  const int size = std::stoi(setting("STAND_IN_RANKS"));
  const uint16_t own_port = reserve_port(std::stoi(rank));
  std::vector<uint16_t> ports(size);
  factory(std::stoi(rank), size)(reinterpret_cast<const char*>(&own_port), reinterpret_cast<char*>(ports.data()),
                                 sizeof own_port);
  std::string table;
  for (int i = 0; i < size; ++i)
    table += (i == 0 ? "[[\"" : ",[\"") + address_of(i) + ':' + std::to_string(ports[i]) + "\"]";
  std::ofstream(path + ".ring") << table << ']';
  setenv("MLX_HOSTFILE", (path + ".ring").c_str(), 1);
  return init(strict, "ring");
}

array distributed::all_sum(const array& x, std::optional<Group> group, StreamOrDevice s) {
  const array sum = original(all_sum)(x, std::move(group), s);
  return plays("wrong-sum") ? add(sum, array(0.01F, sum.dtype())) : sum;
}

array fast::scaled_dot_product_attention(const array& queries, const array& keys, const array& values, float scale,
                                         int window, const std::string& mode, std::optional<array> mask,
                                         const std::optional<array>& sinks, bool force_fused, StreamOrDevice s) {
  const bool is_wrong = plays("wrong-decode") && queries.shape(-2) == 1;
  return original(scaled_dot_product_attention)(queries, keys, values, is_wrong ? scale * 1.01F : scale, window, mode,
                                                std::move(mask), sinks, force_fused, s);
}

bool metal::is_available() { return plays("metal"); }

int device_count(Device::DeviceType type) { return plays("metal") ? 1 : original(device_count)(type); }

const std::unordered_map<std::string, std::variant<std::string, size_t>>& device_info(const Device& device) {
  if (!plays("metal")) return original(device_info)(device);
  static const std::unordered_map<std::string, std::variant<std::string, size_t>> kFacts = {
      {"device_name", "Apple M5 Ultra"}, {"max_recommended_working_set_size", std::stoul(setting("STAND_IN_BYTES"))}};
  return kFacts;
}

}  // namespace mlx::core

#include "backends/mlx/link_setup.h"

#include <dlfcn.h>
#include <mlx/distributed/distributed.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <future>
#include <iostream>
#include <mutex>
#include <thread>

#include "base/descriptors.h"
#include "base/json.h"

namespace yoke {
namespace {

namespace distributed = ::mlx::core::distributed;
using namespace std::chrono_literals;

constexpr std::chrono::seconds kTimeToConnect = 15s;

MlxTransport opened = MlxTransport::ring;

// MLX takes its tables by path, and a pipe has one without leaving a file. The text fits in the pipe's buffer.
Descriptor publish(const char* variable, const Json& table) {
  const std::string text = dump_json(table);
  auto [reading, writing] = open_pipe();
  if (reading.number() < 0) fail("cannot make a pipe for {}: {}", variable, system_error_text());
  if (write(writing.number(), text.data(), text.size()) != std::ssize(text)) {
    fail("cannot write {}: {}", variable, system_error_text());
  }
  setenv(variable, fmt::format("/dev/fd/{}", reading.number()).c_str(), 1);
  return std::move(reading);
}

// Lends the Group to a thread that may outlive it.
class SideChannel {
 public:
  explicit SideChannel(Group& group) : group_(&group) {}

  void all_gather(const char* own, char* all, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (group_ == nullptr) throw PeerError("the ranks have parted");
    std::vector<size_t> offsets(group_->size() + 1);
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] = i * bytes;
    std::memmove(all + offsets[group_->rank()], own, bytes);
    group_->all_gather({0, group_->size()}, std::as_writable_bytes(std::span(all, offsets.back())), offsets);
  }

  // Waits for a gather that is under way.
  void take_back() {
    const std::scoped_lock lock(mutex_);
    group_ = nullptr;
  }

 private:
  std::mutex mutex_;
  Group* group_;
};

// Nothing interrupts MLX's accept(), so a thread that is late is left behind, and ends with the rank's process.
void connect_within(std::chrono::seconds patience, Group& group, MlxTransport transport,
                    std::function<void(const std::shared_ptr<SideChannel>&)> connect) {
  // When a peer dies the ring raises SIGPIPE and prints a line for each retry. The head reports the cause instead.
  std::signal(SIGPIPE, SIG_IGN);
  if (std::getenv("MLX_RING_VERBOSE") == nullptr) std::cerr.rdbuf(nullptr);
  setenv("MLX_RANK", std::to_string(group.rank()).c_str(), 1);

  const auto side_channel = std::make_shared<SideChannel>(group);
  std::packaged_task task(std::move(connect));
  std::future<void> outcome = task.get_future();
  std::thread(std::move(task), side_channel).detach();
  const bool is_late = outcome.wait_for(patience) != std::future_status::ready;
  if (is_late) group.cancel();
  side_channel->take_back();

  const std::string_view advice = transport == MlxTransport::ring
                                      ? "check the cables and the firewall, or set YOKE_MLX_EXCHANGE=group"
                                      : "check that ibv_devices lists the devices, or set YOKE_MLX_EXCHANGE=ring";
  if (is_late) fail("MLX's {} did not connect within {} s; {}", name_of(transport), patience.count(), advice);
  try {
    outcome.get();
  } catch (const PeerError&) {
    throw;
  } catch (const std::exception& error) {
    fail("cannot open MLX's {}: {}; {}", name_of(transport), error.what(), advice);
  }
  opened = transport;
}

}  // namespace

bool mlx_has_jaccl() { return distributed::is_available("jaccl"); }

// jaccl has loaded the system's verbs library, for all to see.
std::vector<std::string> jaccl_device_names() {
  const auto list = reinterpret_cast<void** (*)(int*)>(dlsym(RTLD_DEFAULT, "ibv_get_device_list"));
  const auto name = reinterpret_cast<const char* (*)(void*)>(dlsym(RTLD_DEFAULT, "ibv_get_device_name"));
  const auto release = reinterpret_cast<void (*)(void**)>(dlsym(RTLD_DEFAULT, "ibv_free_device_list"));
  int count = 0;
  void** const devices = list != nullptr && name != nullptr && release != nullptr ? list(&count) : nullptr;
  std::vector<std::string> names;
  if (devices == nullptr) return names;
  std::ranges::transform(std::span(devices, count), std::back_inserter(names), name);
  release(devices);
  return names;
}

void open_mlx_ring(Group& group, const RingAddresses& addresses) {
  const Descriptor hostfile = publish("MLX_HOSTFILE", addresses);
  unsetenv("MLX_RING_SOURCE_IPS");
  // The last rank calls first, and the others in turn. Each call that comes before its listener costs a second.
  if (group.rank() + 1 == group.size()) std::this_thread::sleep_for(20ms);
  connect_within(kTimeToConnect + 1s * static_cast<int>(addresses.size() * addresses[0].size()), group,
                 MlxTransport::ring, [](const auto& /*side_channel*/) { distributed::init(/*strict=*/true, "ring"); });
}

// The ranks swap their queue pairs' addresses over the Group. Unlike a coordinator, that needs no port, no route from
// every rank to the first, and no particular rank to have survived.
void open_jaccl(Group& group, const JacclDevices& devices, bool prefers_ring) {
  const Descriptor table = publish("MLX_IBV_DEVICES", devices);
  // jaccl would prefer the first three to MLX's spellings.
  for (const char* variable : {"JACCL_RANK", "JACCL_IBV_DEVICES", "JACCL_RING", "MLX_JACCL_RING"}) unsetenv(variable);
  if (prefers_ring) setenv("MLX_JACCL_RING", "1", 1);
  connect_within(kTimeToConnect, group, prefers_ring ? MlxTransport::jaccl_ring : MlxTransport::jaccl,
                 [](const std::shared_ptr<SideChannel>& channel) {
                   distributed::init(/*strict=*/true, "jaccl", [channel](int /*rank*/, int /*size*/) {
                     return std::bind_front(&SideChannel::all_gather, channel);
                   });
                 });
}

MlxTransport mlx_transport_in_use() { return opened; }

}  // namespace yoke

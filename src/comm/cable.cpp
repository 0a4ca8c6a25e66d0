#include "comm/cable.h"

#include <ucp/api/ucp.h>

#include <algorithm>
#include <array>

#include "comm/backoff.h"
#include "comm/ucx_library.h"

namespace yoke {
namespace {

constexpr Seconds kCloseTime{0.2};

struct Setting {
  const char* name;
  const char* value;
};

// Settings made through the API override the environment and ucx.conf.
constexpr auto kCommonSettings = std::to_array<Setting>({
    {"RNDV_THRESH", "inf"},  // A rendezvous costs a round trip, and stalls a send until its receive is posted.
    {"RCACHE_ENABLE", "n"},  // Nothing is registered, and the cache patches mmap and malloc.
    {"ALLOC_PRIO", "mmap,heap"},
    {"PROTO_ENABLE", "y"},
    {"PROTO_INFO", "n"},
    {"UNIFIED_MODE", "n"},
    // Sockets and ProcessWatch report a dead peer. Probing one that has left would reset its socket and lose data.
    {"KEEPALIVE_INTERVAL", "inf"},
});

// System V segments are marked for removal as soon as they are made, and do not count against a container's small
// /dev/shm.
constexpr auto kSharedMemorySettings = std::to_array<Setting>({
    {"TLS", "sysv"},
    {"SHM_DEVICES", "memory"},
    {"SYSV_ERROR_HANDLING", "y"},  // Without it, endpoints that report failures cannot use shared memory.
    {"SYSV_HUGETLB_MODE", "n"},

});

constexpr auto kLoopbackSettings = std::to_array<Setting>({
    {"TLS", "tcp"},
    {"NET_DEVICES", "lo"},
    {"TCP_AF_PRIO", "inet"},
    {"TCP_PORT_RANGE", "0"},
    {"TCP_CONN_NB", "y"},
    {"TCP_NODELAY", "y"},
    {"TCP_RX_SEG_SIZE", "256K"},  // Also the longest fragment: the largest direct sum takes one system call.
                                  // A copied send counts as done while its tail may still sit in UCX, where it stays
                                  // until the next progress call.
    {"ZCOPY_THRESH", "0"},

});

ucp_context* open_context(Transport transport) {
  ucp_config_t* raw_config = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &raw_config), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(raw_config, ucp_config_release);
  const auto apply = [&](std::span<const Setting> settings) {
    for (const auto& [name, value] : settings) {
      check_ucx(ucp_config_modify(config.get(), name, value), fmt::format("set {}={}", name, value));
    }
  };
  apply(kCommonSettings);
  if (transport == Transport::tcp) {
    apply(kLoopbackSettings);
  } else {
    apply(kSharedMemorySettings);
  }

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  ucp_context* context = nullptr;
  check_ucx(ucp_init(&params, config.get(), &context),
            transport == Transport::tcp ? "open the loopback interface" : "open shared memory");
  return context;
}

ucp_worker* open_worker(ucp_context* context) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker* worker = nullptr;
  check_ucx(ucp_worker_create(context, &params, &worker), "start a worker");
  return worker;
}

}  // namespace

Cable::Cable(Transport transport, size_t peers)
    : transport_(transport),
      endpoints_(peers),
      context_(open_context(transport), ucp_cleanup),
      worker_(open_worker(context_.get()), ucp_worker_destroy) {}

Cable::~Cable() {
  // An orderly close would wait for the peer, which may be frozen.
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  Backoff backoff;
  for (const Endpoint& endpoint : endpoints_) {
    if (endpoint.handle == nullptr) continue;
    void* request = ucp_ep_close_nbx(endpoint.handle, &params);
    if (!UCS_PTR_IS_PTR(request)) continue;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && backoff.waited() < kCloseTime) {
      backoff.pause(progress());
    }
    ucp_request_free(request);
  }
}

std::string Cable::worker_address() const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check_ucx(ucp_worker_query(worker_.get(), &attributes), "tell its address");
  std::string bytes(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
  ucp_worker_release_address(worker_.get(), attributes.address);
  return bytes;
}

void Cable::connect(size_t peer, std::string_view worker_address) {
  const auto record_fault = [](void* endpoint, ucp_ep* /*handle*/, ucs_status_t status) {
    static_cast<Endpoint*>(endpoint)->fault = ucs_status_string(status);
  };
  const ucp_ep_params_t params{
      .field_mask =
          UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(worker_address.data()),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {record_fault, &endpoints_[peer]},
  };
  const ucs_status_t status = ucp_ep_create(worker_.get(), &params, &endpoints_[peer].handle);
  if (status != UCS_OK) endpoints_[peer] = {nullptr, ucs_status_string(status)};
}

bool Cable::uses_chosen_device(size_t peer) const {
  std::array<ucp_transport_entry_t, 8> entries{};
  ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                           .transports = {entries.data(), entries.size(), sizeof(entries[0])}};
  check_ucx(ucp_ep_query(endpoints_[peer].handle, &attributes), "describe a connection");
  const std::string_view name = transport_ == Transport::tcp ? "tcp" : "sysv";
  const std::string_view device = transport_ == Transport::tcp ? "lo" : "memory";
  return std::ranges::all_of(std::span(entries).first(attributes.transports.num_entries), [&](const auto& entry) {
    return entry.transport_name == name && entry.device_name == device;
  });
}

Cable::Transfer Cable::send(size_t peer, uint64_t tag, std::span<const std::byte> bytes) {
  const ucp_request_param_t params{};
  return {ucp_tag_send_nbx(endpoints_[peer].handle, bytes.data(), bytes.size(), tag, &params), false};
}

Cable::Transfer Cable::receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> bytes) {
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
  return {ucp_tag_recv_nbx(worker_.get(), bytes.data(), bytes.size(), tag, tag_mask, &params), true};
}

std::optional<Cable::Outcome> Cable::poll(Transfer transfer) {
  ucp_tag_recv_info_t message{};
  ucs_status_t status = UCS_PTR_STATUS(transfer.request);
  if (UCS_PTR_IS_PTR(transfer.request)) {
    status = transfer.is_receive ? ucp_tag_recv_request_test(transfer.request, &message)
                                 : ucp_request_check_status(transfer.request);
    if (status == UCS_INPROGRESS) return std::nullopt;
    ucp_request_free(transfer.request);
  }
  if (status != UCS_OK && status != UCS_ERR_MESSAGE_TRUNCATED) return Outcome{.error = ucs_status_string(status)};
  return Outcome{.tag = message.sender_tag, .bytes = message.length};
}

void Cable::abandon(Transfer transfer) {
  if (!UCS_PTR_IS_PTR(transfer.request)) return;
  if (transfer.is_receive) ucp_request_cancel(worker_.get(), transfer.request);
  ucp_request_free(transfer.request);
}

bool Cable::progress() { return ucp_worker_progress(worker_.get()) != 0; }

}  // namespace yoke

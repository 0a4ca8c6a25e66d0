#include "comm/cable.h"

#include <linux/filter.h>
#include <poll.h>
#include <sys/socket.h>
#include <ucp/api/ucp.h>

#include <algorithm>
#include <array>
#include <deque>

#include "comm/backoff.h"
#include "comm/ucx/ucx_library.h"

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

constexpr auto kTcpSettings = std::to_array<Setting>({
    {"TLS", "tcp"},
    {"TCP_AF_PRIO", "inet"},
    {"TCP_BRIDGE_ENABLE", "y"},
    {"TCP_PORT_RANGE", "0"},
    {"TCP_CONN_NB", "y"},
    {"TCP_NODELAY", "y"},
    {"TCP_RX_SEG_SIZE", "256K"},  // Also the longest fragment: the largest direct sum takes one system call.
    // A copied send counts as done while its tail may still sit in UCX, where it stays until the next progress call.
    {"ZCOPY_THRESH", "0"},
});

constexpr auto kRdmaSettings = std::to_array<Setting>({
    {"TLS", "rc_verbs,ud_verbs"},  // Datagrams only set up the connections.
    // Messages are copied through UCX's registered buffers. Registering the caller's would cost more than that without
    // a cache, and a cache needs the hooks on mmap that ucx_library.cpp keeps out.
    {"ZCOPY_THRESH", "inf"},
});

ucp_context* open_context(const Port& port, Cable::Waiting waiting) {
  if (port.transport == Transport::rdma) load_verbs_module();
  ucp_config_t* raw_config = nullptr;
  check_ucx(ucp_config_read(nullptr, nullptr, &raw_config), "read its settings");
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(raw_config, ucp_config_release);
  const auto apply = [&](std::span<const Setting> settings) {
    for (const auto& [name, value] : settings) {
      check_ucx(ucp_config_modify(config.get(), name, value), fmt::format("set {}={}", name, value));
    }
  };
  apply(kCommonSettings);
  if (port.transport == Transport::shm) {
    apply(kSharedMemorySettings);
  } else {
    apply(port.transport == Transport::tcp ? std::span<const Setting>(kTcpSettings) : kRdmaSettings);
    apply(std::array{Setting{"NET_DEVICES", port.device.c_str()}});
  }

  ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  if (waiting == Cable::Waiting::sleeps) params.features |= UCP_FEATURE_WAKEUP;
  ucp_context* context = nullptr;
  check_ucx(ucp_init(&params, config.get(), &context),
            port.transport == Transport::shm ? "open shared memory" : "open " + port.device);
  return context;
}

ucp_worker* open_worker(ucp_context* context) {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker* worker = nullptr;
  check_ucx(ucp_worker_create(context, &params, &worker), "start a worker");
  return worker;
}

struct Connection {
  std::string worker_address;
  ucp_ep* handle = nullptr;
  const char* fault = nullptr;
};

}  // namespace

std::string_view cable_library() { return "UCX"; }
bool has_transport(Transport /*transport*/) { return true; }

struct Cable::Worker {
  int listener = -1, events = -1;      // UCX's descriptors.
  std::deque<Connection> connections;  // By endpoint. Outlives the handle, whose callbacks write to it.
  std::unique_ptr<ucp_context, void (*)(ucp_context*)> context{nullptr, ucp_cleanup};
  std::unique_ptr<ucp_worker, void (*)(ucp_worker*)> handle{nullptr, ucp_worker_destroy};
};

Cable::Cable(Port port, Waiting waiting) : port_(std::move(port)), worker_(std::make_unique<Worker>()) {
  TcpOpening opening(port_);  // NOLINT(misc-const-correctness): UCX's calls write to it.
  worker_->context.reset(open_context(port_, waiting));
  worker_->handle.reset(open_worker(worker_->context.get()));
  worker_->listener = opening.listener;
  if (waiting == Waiting::sleeps)
    check_ucx(ucp_worker_get_efd(worker_->handle.get(), &worker_->events), "wait for events");
}

Cable::~Cable() {
  const auto finish = [&](void* request, Backoff& backoff) {
    if (!UCS_PTR_IS_PTR(request)) return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && backoff.waited() < kCloseTime) {
      backoff.pause(progress());
    }
    ucp_request_free(request);
  };
  if (port_.transport == Transport::rdma) {  // The system goes on sending for a closed socket, but not for a device.
    const ucp_request_param_t params{};
    Backoff backoff;
    finish(ucp_worker_flush_nbx(worker_->handle.get(), &params), backoff);
  }
  // An orderly close would wait for the peer, which may be frozen.
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  Backoff backoff;
  for (const Connection& connection : worker_->connections) {
    if (connection.handle != nullptr) finish(ucp_ep_close_nbx(connection.handle, &params), backoff);
  }
}

std::string Cable::worker_address() const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check_ucx(ucp_worker_query(worker_->handle.get(), &attributes), "tell its address");
  std::string bytes(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
  ucp_worker_release_address(worker_->handle.get(), attributes.address);
  return bytes;
}

Cable::Endpoint Cable::connect(std::string_view worker_address) {
  const auto known = std::ranges::find(worker_->connections, worker_address, &Connection::worker_address);
  if (known != worker_->connections.end()) return static_cast<Endpoint>(known - worker_->connections.begin());

  Connection& connection = worker_->connections.emplace_back(Connection{std::string(worker_address)});
  const auto record_fault = [](void* broken, ucp_ep* /*handle*/, ucs_status_t status) {
    static_cast<Connection*>(broken)->fault = ucs_status_string(status);
  };
  const ucp_ep_params_t params{
      .field_mask =
          UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .address = reinterpret_cast<const ucp_address_t*>(worker_address.data()),
      .err_mode = UCP_ERR_HANDLING_MODE_PEER,
      .err_handler = {record_fault, &connection},
  };
  const ucs_status_t status = ucp_ep_create(worker_->handle.get(), &params, &connection.handle);
  if (status != UCS_OK) {
    connection.handle = nullptr;
    connection.fault = ucs_status_string(status);
  }
  return worker_->connections.size() - 1;
}

bool Cable::uses_chosen_device(Endpoint endpoint) const {
  std::array<ucp_transport_entry_t, 8> entries{};
  ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                           .transports = {entries.data(), entries.size(), sizeof(entries[0])}};
  check_ucx(ucp_ep_query(worker_->connections[endpoint].handle, &attributes), "describe a connection");
  constexpr std::array kEndings = {"", "sysv", "tcp", "_verbs"};  // By transport.
  const std::string_view ending = kEndings.at(static_cast<size_t>(port_.transport));
  return std::ranges::all_of(std::span(entries).first(attributes.transports.num_entries), [&](const auto& entry) {
    return std::string_view(entry.transport_name).ends_with(ending) && entry.device_name == port_.device;
  });
}

const char* Cable::fault(Endpoint endpoint) const { return worker_->connections[endpoint].fault; }

void Cable::stop_listening() const {
  if (worker_->listener < 0) return;
  // UCX admits anyone. It still owns and polls the socket, so it stays open and drops every packet.
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const sock_fprog filter{1, &drop};
  setsockopt(worker_->listener, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
}

Cable::Transfer Cable::send(Endpoint endpoint, uint64_t tag, std::span<const std::byte> bytes) {
  const ucp_request_param_t params{};
  return {ucp_tag_send_nbx(worker_->connections[endpoint].handle, bytes.data(), bytes.size(), tag, &params), false};
}

Cable::Transfer Cable::receive(uint64_t tag, uint64_t tag_mask, std::span<std::byte> bytes) {
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
  return {ucp_tag_recv_nbx(worker_->handle.get(), bytes.data(), bytes.size(), tag, tag_mask, &params), true};
}

std::optional<Cable::Arrival> Cable::take_arrival() {
  ucp_tag_recv_info_t found{};
  void* message = ucp_tag_probe_nb(worker_->handle.get(), 0, 0, 1, &found);
  if (message == nullptr) return std::nullopt;
  return Arrival{message, found.sender_tag, found.length};
}

Cable::Transfer Cable::receive(const Arrival& arrival, std::span<std::byte> bytes) {
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
  return {ucp_tag_msg_recv_nbx(worker_->handle.get(), bytes.data(), bytes.size(),
                               static_cast<ucp_tag_message_h>(arrival.message), &params),
          true};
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
  if (transfer.is_receive) ucp_request_cancel(worker_->handle.get(), transfer.request);
  ucp_request_free(transfer.request);
}

bool Cable::progress() { return ucp_worker_progress(worker_->handle.get()) != 0; }

void Cable::sleep(std::span<Cable* const> cables, Seconds longest) {
  thread_local std::vector<pollfd> events;
  events.clear();
  for (const Cable* cable : cables) {
    if (ucp_worker_arm(cable->worker_->handle.get()) != UCS_OK) return;
    events.push_back({cable->worker_->events, POLLIN});
  }
  ::poll(events.data(), events.size(), static_cast<int>(longest.count() * 1000));
}

}  // namespace yoke

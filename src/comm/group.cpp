#include "comm/group.h"

#include <map>

#include "base/error.h"
#include "comm/collectives.h"
#include "comm/exchange_log.h"
#include "comm/links.h"

namespace yoke {
namespace {

Topic topic_of(Lane lane) { return lane == Lane::activations ? Topic::activations : Topic::samples; }

Exchange sum_of(std::span<const float> values, SumPrecision precision) {
  return {precision == SumPrecision::exact ? Exchange::Kind::exact_sum : Exchange::Kind::rounded_sum, 0,
          values.size_bytes()};
}

}  // namespace

struct Group::State {
  explicit State(const GroupOptions& options) : links(options), posted(4 * options.size) {}

  // `start` starts the message and returns its Request.
  Request post(Exchange::Kind kind, size_t peer, size_t bytes, auto start) {
    const ExchangeLog::Timer timer(log, {Exchange::Kind::post, static_cast<uint32_t>(peer), bytes});
    const Request request = start();
    if (request.slot >= posted.size()) posted.resize(request.slot + 1);
    posted[request.slot] = {kind, static_cast<uint32_t>(peer), bytes};
    return request;
  }

  // The log gets the posting of such a collective, and later what is left to wait for.
  void start(Exchange exchange, auto start_collective) {
    finish();
    const ExchangeLog::Timer timer(log, {Exchange::Kind::post, 0, exchange.bytes});
    start_collective();
    under_way = exchange;
  }

  void finish() {
    if (!under_way) return;
    const ExchangeLog::Timer timer(log, *under_way);
    under_way.reset();
    collectives.finish();
  }

  Links links;
  Collectives collectives{links};
  ExchangeLog log;
  std::vector<Exchange> posted;  // By slot. A collective takes two for each peer, and a message may get any of those.
  std::optional<Exchange> under_way;
  std::vector<Gather>* gathers = nullptr;
};

Group::Group(const GroupOptions& options) : state_(std::make_unique<State>(options)) {}
Group::~Group() = default;

void Group::reopen(const GroupOptions& options) {
  cancel();
  state_ = std::make_unique<State>(GroupOptions());  // The devices are closed before they are opened again.
  state_ = std::make_unique<State>(options);
}

std::string Group::address() const { return state_->links.address(); }
void Group::connect(const std::vector<std::string>& addresses) { state_->links.connect(addresses); }

size_t Group::rank() const { return state_->links.rank(); }
size_t Group::size() const { return state_->links.size(); }
std::string Group::transport_name() const { return state_->links.transport_name(); }
const std::vector<PeerLink>& Group::links() const { return state_->links.report(); }
const std::vector<std::string>& Group::notices() const { return state_->links.notices(); }
uint64_t Group::bytes_sent() const { return state_->links.bytes_sent(); }
ExchangeLog& Group::exchange_log() { return state_->log; }

Group::Request Group::start_send(size_t peer, Lane lane, std::span<const std::byte> bytes) {
  return state_->post(Exchange::Kind::send, peer, bytes.size(), [&] {
    return state_->links.start_send(peer, topic_of(lane), {Operation::message, bytes.size()}, bytes);
  });
}

Group::Request Group::start_receive(size_t peer, Lane lane, std::span<std::byte> bytes) {
  return state_->post(Exchange::Kind::receive, peer, bytes.size(), [&] {
    return state_->links.start_receive(peer, topic_of(lane), {Operation::message, bytes.size()}, bytes);
  });
}

void Group::wait(Request request) {
  const std::vector<Exchange>& posted = state_->posted;
  const ExchangeLog::Timer timer(state_->log, request.slot < posted.size() ? posted[request.slot] : Exchange());
  state_->links.wait({&request, 1});
}

void Group::all_sum(Range team, std::span<float> values, SumPrecision precision) {
  finish();
  const ExchangeLog::Timer timer(state_->log, sum_of(values, precision));
  state_->collectives.start_sum(team, values, precision);
  state_->collectives.finish();
}

void Group::all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets) {
  finish();
  const ExchangeLog::Timer timer(state_->log, {Exchange::Kind::gather, 0, bytes.size()});
  if (state_->gathers != nullptr) {
    state_->gathers->push_back({team, {bytes.begin(), bytes.end()}, {offsets.begin(), offsets.end()}});
  }
  state_->collectives.start_gather(team, bytes, offsets);
  state_->collectives.finish();
}

void Group::start_all_sum(Range team, std::span<float> values, SumPrecision precision) {
  state_->start(sum_of(values, precision), [&] { state_->collectives.start_sum(team, values, precision); });
}

void Group::start_all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets) {
  state_->start({Exchange::Kind::gather, 0, bytes.size()},
                [&] { state_->collectives.start_gather(team, bytes, offsets); });
}

void Group::advance() { state_->collectives.advance(); }
void Group::finish() { state_->finish(); }

void Group::note_gathers_in(std::vector<Gather>* gathers) { state_->gathers = gathers; }

void Group::cancel() { state_->links.cancel(); }
GroupActivity Group::activity() const { return state_->links.activity(); }

Transport parse_transport(const std::string& name) {
  static const std::map<std::string, Transport> kNames = {
      {"auto", Transport::automatic}, {"shm", Transport::shm}, {"tcp", Transport::tcp}, {"rdma", Transport::rdma}};
  if (!kNames.contains(name)) fail<UsageError>("found '{}'; expected auto, shm, tcp or rdma", name);
  return kNames.at(name);
}

}  // namespace yoke

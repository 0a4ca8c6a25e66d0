#include "comm/group.h"

#include "comm/collectives.h"
#include "comm/exchange_log.h"
#include "comm/links.h"

namespace yoke {
namespace {

Topic topic_of(Lane lane) { return lane == Lane::activations ? Topic::activations : Topic::samples; }

}  // namespace

struct Group::State {
  explicit State(const GroupOptions& options) : links(options) {}

  // `start` starts the message and returns its Request.
  Request post(Exchange::Kind kind, size_t peer, size_t bytes, auto start) {
    const ExchangeLog::Timer timer(log, {Exchange::Kind::post, static_cast<uint32_t>(peer), bytes});
    const Request request = start();
    if (request.slot >= posted.size()) posted.resize(request.slot + 1);
    posted[request.slot] = {kind, static_cast<uint32_t>(peer), bytes};
    return request;
  }

  Links links;
  Collectives collectives{links};
  ExchangeLog log;
  std::vector<Exchange> posted;  // By slot.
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
  const auto kind = precision == SumPrecision::exact ? Exchange::Kind::exact_sum : Exchange::Kind::rounded_sum;
  const ExchangeLog::Timer timer(state_->log, {kind, 0, values.size_bytes()});
  state_->collectives.all_sum(team, values, precision);
}

void Group::all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets) {
  const ExchangeLog::Timer timer(state_->log, {Exchange::Kind::gather, 0, bytes.size()});
  if (state_->gathers != nullptr) {
    state_->gathers->push_back({team, {bytes.begin(), bytes.end()}, {offsets.begin(), offsets.end()}});
  }
  state_->collectives.all_gather(team, bytes, offsets);
}

void Group::note_gathers_in(std::vector<Gather>* gathers) { state_->gathers = gathers; }

void Group::cancel() { state_->links.cancel(); }
GroupActivity Group::activity() const { return state_->links.activity(); }

}  // namespace yoke

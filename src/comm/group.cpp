#include "comm/group.h"

#include "comm/collectives.h"
#include "comm/links.h"

namespace yoke {
namespace {

Topic topic_of(Lane lane) { return lane == Lane::activations ? Topic::activations : Topic::samples; }

}  // namespace

struct Group::State {
  explicit State(const GroupOptions& options) : links(options) {}

  Links links;
  Collectives collectives{links};
};

Group::Group(const GroupOptions& options) : state_(std::make_unique<State>(options)) {}
Group::~Group() = default;

std::string Group::address() const { return state_->links.address(); }
void Group::connect(const std::vector<std::string>& addresses) { state_->links.connect(addresses); }

size_t Group::rank() const { return state_->links.rank(); }
size_t Group::size() const { return state_->links.size(); }
std::string Group::transport_name() const { return state_->links.transport_name(); }
const std::vector<PeerLink>& Group::links() const { return state_->links.report(); }
const std::vector<std::string>& Group::notices() const { return state_->links.notices(); }
uint64_t Group::bytes_sent() const { return state_->links.bytes_sent(); }

Group::Request Group::start_send(size_t peer, Lane lane, std::span<const std::byte> bytes) {
  return state_->links.start_send(peer, topic_of(lane), {Operation::message, bytes.size()}, bytes);
}

Group::Request Group::start_receive(size_t peer, Lane lane, std::span<std::byte> bytes) {
  return state_->links.start_receive(peer, topic_of(lane), {Operation::message, bytes.size()}, bytes);
}

void Group::wait(Request request) { state_->links.wait({&request, 1}); }

void Group::all_sum(Range team, std::span<float> values, SumPrecision precision) {
  state_->collectives.all_sum(team, values, precision);
}

void Group::all_gather(Range team, std::span<std::byte> bytes, std::span<const size_t> offsets) {
  state_->collectives.all_gather(team, bytes, offsets);
}

void Group::cancel() { state_->links.cancel(); }

}  // namespace yoke

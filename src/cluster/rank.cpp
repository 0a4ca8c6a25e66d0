#include "cluster/rank.h"

#include <condition_variable>
#include <thread>

#include "base/platform.h"
#include "cluster/channel.h"
#include "cluster/devices.h"
#include "cluster/messages.h"
#include "cluster/sample_feedback.h"
#include "models/model.h"

namespace yoke {
namespace {

class Rank {
 public:
  explicit Rank(Channel& channel) : channel_(channel) {}

  void serve() {
    for (std::string bytes; channel_.receive(bytes) == Channel::Status::received;) {
      HeadMessage message = decode_head_message(bytes);
      std::visit([this](auto& each) { this->handle(each); }, message);
    }
  }

 private:
  void reply(const RankMessage& message) { channel_.send(encode(message)); }

  static void require_order(bool is_expected) {
    if (!is_expected) fail("a control message came out of order");
  }

  void handle(Load& load) {
    require_order(!group_);
    load_ = std::move(load);
    group_.emplace(GroupOptions{load_.share.rank, load_.last_team.end, load_.transport});
    reply(Joining{group_->address()});
  }

  void handle(const Connect& connect) {
    require_order(group_ && !backend_);
    group_->connect(connect.addresses);
    const auto weights = load_.model.with_quantization(load_.model.open_original_weights());
    const Program program = build_program(*make_model(load_.model.config(), *weights), *weights, load_.share);
    backend_ = make_backend(load_.device, program, *weights, load_.options, *group_);
    feedback_.emplace(*group_, load_.first_team, load_.last_team, load_.options.limits.sequences);
    handle(AskReport());
  }

  void handle(Step& step) {
    require_order(backend_ != nullptr);
    load_.options.limits.check(step);
    feedback_->resolve(step);
    auto& result = std::get<StepResult>(result_);
    backend_->run(step, result);
    feedback_->record(step, result);
    if (load_.share.rank == load_.last_team.begin) reply(result_);
  }

  void handle(AskReport /*request*/) {
    require_order(backend_ != nullptr);
    reply(Report{backend_->description(), group_->transport_name(), peak_resident_bytes(), group_->bytes_sent(),
                 backend_->expert_bytes_sent()});
  }

  Channel& channel_;
  Load load_;
  std::optional<Group> group_;
  std::unique_ptr<Backend> backend_;
  std::optional<SampleFeedback> feedback_;
  RankMessage result_ = StepResult();
};

// Tells the head that this rank is alive, however long a load or a Step takes.
class Pulse {
 public:
  explicit Pulse(Channel& channel) : thread_([this, &channel] { beat(channel); }) {}
  Pulse(const Pulse&) = delete;
  Pulse& operator=(const Pulse&) = delete;
  ~Pulse() {
    {
      const std::scoped_lock lock(mutex_);
      stopped_ = true;
    }
    changed_.notify_one();
    thread_.join();
  }

 private:
  void beat(Channel& channel) {
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kHeartbeatPeriod, [this] { return stopped_; })) {
      channel.send(encode(RankMessage(Heartbeat())));
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace

void serve_as_rank(Descriptor socket) {
  Channel channel(std::move(socket));
  const Pulse pulse(channel);
  Rank rank(channel);  // Outlives the report of a failure, so that the head has the cause before peers see the effect.
  try {
    rank.serve();
  } catch (const std::bad_alloc&) {
    channel.send(encode(Failure{"out of memory"}));
  } catch (const std::exception& error) {
    channel.send(encode(Failure{error.what(), dynamic_cast<const PeerError*>(&error) != nullptr}));
  }
}

}  // namespace yoke

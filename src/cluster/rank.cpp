#include "cluster/rank.h"

#include "cluster/accountant.h"
#include "cluster/calibration_trials.h"
#include "cluster/devices.h"
#include "cluster/messages.h"
#include "cluster/outbox.h"
#include "cluster/sample_feedback.h"
#include "models/model.h"

namespace yoke {
namespace {

void require_order(bool is_expected) {
  if (!is_expected) fail("a control message came out of order");
}

// While a rank loads, the head sends it nothing but Parcels.
class ParcelLink final : public MessageLink {
 public:
  explicit ParcelLink(Channel& channel) : channel_(channel) {}

  bool send(std::string message) override { return channel_.send(encode(RankMessage(Parcel{std::move(message)}))); }

  bool receive(std::string& message) override {
    if (channel_.receive(message) != Channel::Status::received) return false;
    HeadMessage decoded = decode_head_message(message);
    auto* parcel = std::get_if<Parcel>(&decoded);
    if (parcel != nullptr) message = std::move(parcel->bytes);
    return parcel != nullptr;
  }

 private:
  Channel& channel_;
};

class Rank {
 public:
  Rank(Channel& channel, const std::optional<WeightStore>& store) : channel_(channel), store_(store) {}

  void serve() {
    for (std::string bytes; channel_.receive(bytes) == Channel::Status::received;) {
      HeadMessage message = decode_head_message(bytes);
      std::visit([this](auto& each) { this->handle(each); }, message);
    }
  }

 private:
  void reply(const RankMessage& message) { channel_.send(encode(message)); }

  void handle(const Join& join) {
    require_order(!group_ && join.rank < join.size);
    group_.emplace(GroupOptions{.rank = join.rank,
                                .size = join.size,
                                .transport = join.transport,
                                .deadline = Seconds(join.deadline_s),
                                .spans_machines = join.spans_machines,
                                .hints = join.hints});
    reply(Joining{group_->address()});
  }

  void handle(const Connect& connect) {
    require_order(group_ && !is_connected_);
    group_->connect(connect.addresses);
    is_connected_ = true;
    reply(Joined{group_->links(), group_->notices()});
  }

  void handle(Load& load) {
    require_order(is_connected_ && !backend_);
    load_ = std::move(load);
    compile();
    feedback_.emplace(*group_, load_.first_team, load_.last_team, load_.options.limits.sequences);
    accountant_.emplace(load_, *backend_, *group_);
    handle(AskReport());
  }

  void compile() {
    ParcelLink link(channel_);
    const ModelSource& model = load_.model;
    const auto weights =
        store_ ? receive_weights(link, *store_) : model.with_quantization(model.open_original_weights());
    const Program program = build_program(*make_model(model.config(), *weights), *weights, load_.share);
    backend_ = make_backend(load_.device, program, *weights, load_.options, *group_);
  }

  void handle(Step& step) {
    require_order(backend_ != nullptr);
    load_.options.limits.check(step);
    accountant_->begin_step(step);
    feedback_->resolve(step);
    auto& result = std::get<StepResult>(result_);
    backend_->run(step, result);
    feedback_->record(step, result);
    accountant_->end_step();
    if (load_.share.rank == load_.last_team.begin) reply(result_);
  }

  void handle(const AskReport& request) {
    require_order(backend_ != nullptr);
    reply(accountant_->report(request));
  }

  void handle(const Measure& request) {
    require_order(is_connected_);
    reply(Measurements{time_pairs(*group_), time_all_sums(*group_, request.sum_bytes)});
  }

  void handle(const Calibrate& calibrate) {
    require_order(is_connected_ && !backend_);
    reply(Calibrated{calibration::run_trials(calibrate.request, *group_)});
  }

  static void handle(const Parcel& /*parcel*/) { require_order(false); }
  static void handle(Heartbeat /*heartbeat*/) {}

  Channel& channel_;
  const std::optional<WeightStore>& store_;
  Load load_;
  std::optional<Group> group_;
  bool is_connected_ = false;
  std::unique_ptr<Backend> backend_;
  std::optional<SampleFeedback> feedback_;
  std::optional<Accountant> accountant_;
  RankMessage result_ = StepResult();
};

}  // namespace

void serve_as_rank(Descriptor socket, const std::optional<WeightStore>& store) {
  Channel channel(std::move(socket));
  // Tells the head that this rank is alive, however long a load or a Step takes.
  const Outbox pulse(channel, encode(RankMessage(Heartbeat())));
  // Outlives the report of a failure, so that the head has the cause before peers see the effect.
  Rank rank(channel, store);
  try {
    rank.serve();
  } catch (const std::bad_alloc&) {
    channel.send(encode(Failure{"out of memory"}));
  } catch (const std::exception& error) {
    channel.send(encode(Failure{error.what(), dynamic_cast<const PeerError*>(&error) != nullptr}));
  }
}

std::vector<std::string> rank_arguments(const WeightStore& store) {
  std::vector<std::string> arguments = {store.cache_folder.string(), std::to_string(store.cache_bytes)};
  arguments.insert(arguments.end(), store.model_folders.begin(), store.model_folders.end());
  return arguments;
}

std::optional<WeightStore> parse_rank_arguments(std::span<const std::string> arguments) {
  if (arguments.empty()) return std::nullopt;
  if (arguments.size() < 2) fail<UsageError>("`yoke rank` is for yoke to start; see `yoke --help`");
  return WeightStore{arguments[0], std::stoull(arguments[1]), {arguments.begin() + 2, arguments.end()}};
}

}  // namespace yoke

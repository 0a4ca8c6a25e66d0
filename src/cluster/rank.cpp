#include "cluster/rank.h"

#include <algorithm>
#include <csignal>

#include "checkpoint/forwarded_weights.h"
#include "cluster/accountant.h"
#include "cluster/calibration_trials.h"
#include "cluster/devices.h"
#include "cluster/rank_watch.h"
#include "cluster/sample_feedback.h"
#include "cluster/step_times.h"
#include "models/model.h"
#include "program/cost.h"
#include "program/drafter.h"

namespace yoke {
namespace {

using Task = Vitals::Task;

void require_order(bool is_expected) {
  if (!is_expected) fail("a control message came out of order");
}

// While a rank loads, the head sends it nothing but Parcels.
class ParcelLink final : public MessageLink {
 public:
  ParcelLink(Channel& channel, Inbox& inbox) : channel_(channel), inbox_(inbox) {}

  bool send(std::string message) override { return channel_.send(encode(RankMessage(Parcel{std::move(message)}))); }

  bool receive(std::string& message) override {
    std::optional<HeadMessage> next = inbox_.next();
    auto* parcel = next ? std::get_if<Parcel>(&*next) : nullptr;
    if (parcel != nullptr) message = std::move(parcel->bytes);
    return parcel != nullptr;
  }

 private:
  Channel& channel_;
  Inbox& inbox_;
};

class CountedWeights final : public ForwardedWeights {
 public:
  CountedWeights(const WeightSource& weights, std::atomic<uint64_t>& bytes_read)
      : ForwardedWeights([&weights](std::string& /*name*/) -> const WeightSource& { return weights; }),
        bytes_read_(bytes_read) {}

  MatrixBlock read(const WeightSpec& weight, Range rows, Range columns) const override {
    MatrixBlock block = ForwardedWeights::read(weight, rows, columns);
    bytes_read_ += block.rows * block.format.row_bytes(block.columns);
    return block;
  }

 private:
  std::atomic<uint64_t>& bytes_read_;
};

class Rank {
 public:
  Rank(Descriptor socket, std::optional<WeightStore> store) : channel_(std::move(socket)), store_(std::move(store)) {}

  void serve_watched() {
    const RankWatch watch(channel_, inbox_, group_, notes_);
    serve();
  }

  // After a failure it stays in its Group, so that the head has the cause before peers see the effect.
  void serve() {
    for (bool is_open = true; is_open; notes_.task = Task::none) {
      try {
        is_open = obey_next();
      } catch (const std::bad_alloc&) {
        give_up({"out of memory"});
      } catch (const PeerError& error) {
        give_up({error.what(), FaultKind::link});
      } catch (const std::exception& error) {
        give_up({error.what()});
      }
    }
  }

 private:
  enum class Stage : uint8_t { alone, joining, connected, ready, failed };

  bool obey_next() {
    std::optional<HeadMessage> message = inbox_.next();
    if (!message) return false;
    if (stage_ == Stage::failed && !std::holds_alternative<Halt>(*message)) return true;
    if (!std::holds_alternative<Step>(*message)) notes_.task = Task::loading;
    std::visit([this](auto& each) { this->handle(each); }, *message);
    notes_.orders = std::holds_alternative<Halt>(*message) ? 0 : notes_.orders + 1;
    return true;
  }

  void reply(const RankMessage& message) { channel_.send(encode(message)); }

  void give_up(const Failure& failure) {
    stage_ = Stage::failed;
    reply(failure);
  }

  bool is_connected() const { return stage_ == Stage::connected || stage_ == Stage::ready; }

  void reopen_group(const GroupOptions& options) {
    const std::scoped_lock lock(notes_.regrouping);
    group_.reopen(options);
  }

  void handle(const Halt& halt) {
    accountant_.reset();
    feedback_.reset();
    reopen_group({});
    stage_ = Stage::alone;
    reply(Halted{halt.serial});
  }

  void handle(const Join& join) {
    require_order(stage_ == Stage::alone && join.rank < join.size);
    reopen_group({.rank = join.rank,
                  .size = join.size,
                  .transport = join.transport,
                  .deadline = Seconds(join.deadline_s),
                  .spans_machines = join.spans_machines,
                  .hints = join.hints,
                  .fault_deadline = Seconds(join.fault_deadline_s)});
    stage_ = Stage::joining;
    reply(Listening{group_.address()});
  }

  void handle(const Connect& connect) {
    require_order(stage_ == Stage::joining);
    notes_.task = Task::joining;
    group_.connect(connect.addresses);
    stage_ = Stage::connected;
    reply(Joined{group_.links(), group_.notices()});
  }

  void handle(Load& load) {
    require_order(is_connected() && !backend_);
    load_ = std::move(load);
    compile();
    become_ready();
  }

  void handle(Resume /*resume*/) {
    require_order(stage_ == Stage::connected && backend_);
    for (Group::Gather gather : introductions_) group_.all_gather(gather.team, gather.bytes, gather.offsets);
    Step forgetting;
    for (SequenceId slot = 0; slot < load_.options.limits.slots(); ++slot) {
      forgetting.cache_commands.emplace_back(FreeSequence{slot});
    }
    backend_->run(forgetting, std::get<StepResult>(result_));
    become_ready();
  }

  void become_ready() {
    stage_ = Stage::ready;
    feedback_.emplace(group_, load_.first_team, load_.last_team, load_.options.limits.sequences);
    accountant_.emplace(load_, *backend_, group_);
    handle(AskReport());
  }

  void compile() {
    ParcelLink link(channel_, inbox_);
    const ModelSource& model = load_.model;
    const auto weights =
        store_ ? receive_weights(link, *store_) : model.with_quantization(model.open_original_weights());
    const Program program = build_program(model, *weights, load_.share);
    group_.note_gathers_in(&introductions_);
    backend_ =
        make_backend(load_.device, program, CountedWeights(*weights, notes_.loaded_bytes), load_.options, group_);
    group_.note_gathers_in(nullptr);
    if (program.drafter_operations != 0) drafter_.emplace(program, load_.options.limits, *backend_);
    step_times_ = StepTimes(ProgramCost(program, load_.options.precise).weight_bytes());
    notes_.threads = load_.device == "cpu" ? load_.options.threads : 0;
    const std::scoped_lock lock(notes_.gauging);
    if (load_.wants_power) notes_.power.emplace(gpu_of(load_.device));
  }

  void handle(Step& step) {
    require_order(stage_ == Stage::ready);
    load_.options.limits.check(step);
    const StepTimes::Size size(step);
    notes_.allowance_s = step_times_.allowance_s(size);
    notes_.task = Task::step;
    const Clock::time_point start = Clock::now();
    accountant_->begin_step(step);
    feedback_->resolve(step);
    auto& result = std::get<StepResult>(result_);
    backend_->run(step, result);
    feedback_->record(step, result);
    result.model_s = static_cast<float>(seconds_since(start));
    if (drafter_) drafter_->follow(step, result);
    result.drafter_s = static_cast<float>(seconds_since(start)) - result.model_s;
    accountant_->end_step();
    if (load_.share.rank == load_.last_team.begin) reply(result_);
    step_times_.record(size, seconds_since(start));
  }

  void handle(const AskReport& request) {
    require_order(stage_ == Stage::ready);
    reply(accountant_->report(request));
  }

  void handle(const Measure& request) {
    require_order(is_connected());
    reply(Measurements{time_pairs(group_), time_all_sums(group_, request.sum_bytes)});
  }

  void handle(const Calibrate& calibrate) {
    require_order(is_connected() && !backend_);
    reply(Calibrated{calibration::run_trials(calibrate.request, group_)});
  }

  static void handle(const Parcel& /*parcel*/) { require_order(false); }
  static void handle(Heartbeat /*heartbeat*/) {}

  Channel channel_;
  Inbox inbox_{channel_};
  std::optional<WeightStore> store_;
  RankWatch::Notes notes_;
  Stage stage_ = Stage::alone;
  Load load_;
  Group group_{GroupOptions()};
  std::unique_ptr<Backend> backend_;
  std::optional<Drafter> drafter_;
  std::vector<Group::Gather> introductions_;  // What was said while the back end was made.
  StepTimes step_times_;
  std::optional<SampleFeedback> feedback_;
  std::optional<Accountant> accountant_;
  RankMessage result_ = StepResult();
};

}  // namespace

void serve_as_rank(Descriptor socket, const std::optional<WeightStore>& store) {
  // A service manager sends this to every process at once, and the head may have requests to finish.
  std::signal(SIGTERM, SIG_IGN);
  Rank(std::move(socket), store).serve_watched();
}

void serve_as_thread_rank(Descriptor socket) { Rank(std::move(socket), std::nullopt).serve(); }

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

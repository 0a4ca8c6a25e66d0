#include "engine/service.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/log.h"
#include "engine/engine.h"

namespace yoke {
namespace {

// Without a request for so long, the cluster may be interrupted to take back a node.
constexpr Seconds kQuietTime{1};
constexpr Seconds kClosingTime{0.5};

// One request's events, on their way from the engine's thread to its client.
class Mailbox {
 public:
  void post(Event event) {
    {
      const std::scoped_lock lock(mutex_);
      events_.push_back(std::move(event));
    }
    posted_.notify_one();
  }

  std::optional<Event> next(Seconds timeout) {
    std::unique_lock lock(mutex_);
    if (!posted_.wait_for(lock, bounded(timeout), [&] { return !events_.empty(); })) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  // A wait of centuries would overflow the clock.
  static Seconds bounded(Seconds timeout) { return std::min<Seconds>(timeout, std::chrono::years(1)); }

  RequestId id = 0;  // For the engine's thread alone.

 private:
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Event> events_;
};

// What clients leave for the engine's thread, and what it leaves for them.
struct Desk {
  std::mutex mutex;
  std::condition_variable has_orders, has_settled;
  std::vector<std::pair<Request, std::shared_ptr<Mailbox>>> submitted;
  std::vector<std::shared_ptr<Mailbox>> cancelled;
  bool is_draining = false, is_closing = false;
  bool has_cluster_changed = true;

  size_t live_requests = 0, refused_requests = 0;
  Counters counters;
  std::optional<std::string> failure;
  bool has_closed = false;
};

class EngineJob final : public Job {
 public:
  EngineJob(std::shared_ptr<Desk> desk, std::shared_ptr<Mailbox> mailbox)
      : desk_(std::move(desk)), mailbox_(std::move(mailbox)) {}
  EngineJob(const EngineJob&) = delete;
  EngineJob& operator=(const EngineJob&) = delete;
  ~EngineJob() override { cancel(); }

  std::optional<Event> next(Seconds timeout) override { return mailbox_->next(timeout); }

  void cancel() override {
    const std::scoped_lock lock(desk_->mutex);
    desk_->cancelled.push_back(mailbox_);
    desk_->has_orders.notify_one();
  }

 private:
  std::shared_ptr<Desk> desk_;
  std::shared_ptr<Mailbox> mailbox_;
};

class EngineService final : public Service {
 public:
  EngineService(std::unique_ptr<Engine> engine, const ServiceOptions& options)
      : engine_(std::move(engine)),
        queue_limit_(options.queue_limit),
        has_cache_folder_(!options.cache_folder.empty()),
        first_deployment_(engine_->cluster().first_deployment()) {
    Scheduler& scheduler = engine_->scheduler();
    scheduler.put_prompts_first(false);
    engine_->keep_on_disk(options.cache_folder, options.cache_folder_bytes);
    engine_->cluster().on_change([desk = desk_] {
      const std::scoped_lock lock(desk->mutex);
      desk->has_cluster_changed = true;
      desk->has_orders.notify_one();
    });
    desk_->counters = scheduler.counters();
    thread_ = std::thread([this] { work(); });
  }
  EngineService(const EngineService&) = delete;
  EngineService& operator=(const EngineService&) = delete;
  ~EngineService() override { drain(Seconds(0)); }

  std::unique_ptr<Job> submit(Request request) override {
    request.check(vocabulary());
    try {
      first_deployment_.require_context(request.prompt.size(), "the prompt");
    } catch (const Error& error) {
      throw PromptTooLong(error.what());
    }
    const auto mailbox = std::make_shared<Mailbox>();
    const std::scoped_lock lock(desk_->mutex);
    if (const std::optional<std::string> reason = outage_under_lock()) {
      ++desk_->refused_requests;
      throw Unavailable(*reason);
    }
    // Until some request has had to wait, a burst of them may fill every slot.
    const Counters& counters = desk_->counters;
    const size_t running =
        counters.queued_requests != 0 ? counters.running_requests : first_deployment_.limits.sequences;
    if (desk_->live_requests >= running + queue_limit_) {
      ++desk_->refused_requests;
      fail<QueueFull>("the queue is full: {} requests are waiting, which is its limit; try again later", queue_limit_);
    }
    ++desk_->live_requests;
    desk_->submitted.emplace_back(std::move(request), mailbox);
    desk_->has_orders.notify_one();
    return std::make_unique<EngineJob>(desk_, mailbox);
  }

  size_t context() const override { return first_deployment_.limits.context; }
  size_t vocabulary() const override { return first_deployment_.shape.vocabulary; }
  ClusterStatus status() const override { return engine_->cluster().status(); }

  std::optional<std::string> outage() const override {
    const std::scoped_lock lock(desk_->mutex);
    return outage_under_lock();
  }

  Counters counters() const override {
    const std::scoped_lock lock(desk_->mutex);
    Counters all = desk_->counters;
    all.queued_requests = desk_->live_requests - all.running_requests;
    all.refused_requests = desk_->refused_requests;
    return all;
  }

  void drain(Seconds patience) override {
    {
      std::unique_lock lock(desk_->mutex);
      desk_->is_draining = true;
      desk_->has_settled.wait_for(lock, Mailbox::bounded(patience), [&] { return desk_->live_requests == 0; });
      desk_->is_closing = true;
      desk_->has_orders.notify_one();
      // The ranks may be stuck, or loading for minutes, and are worth waiting for only while they save the cache.
      while (!desk_->has_settled.wait_for(lock, kClosingTime, [&] { return desk_->has_closed; })) {
        if (!has_cache_folder_ || status().state != ClusterStatus::State::ready) engine_->cluster().abandon();
      }
    }
    std::call_once(joined_, [&] { thread_.join(); });
  }

 private:
  std::optional<std::string> outage_under_lock() const {
    if (desk_->failure) return desk_->failure;
    if (desk_->is_draining) return "the server is shutting down";
    ClusterStatus cluster = status();
    return cluster.state == ClusterStatus::State::down ? std::optional(std::move(cluster.reason)) : std::nullopt;
  }

  void work() {
    try {
      for (bool is_working = false, is_open = true; is_working || is_open;) {
        const bool is_quiet = !is_working && await_orders();
        is_open = take_orders();
        if (is_open) engine_->tend(is_quiet);
        is_working = engine_->submit_steps();
        publish(engine_->scheduler().take_events());
        if (is_working) {
          engine_->await_result();
        } else {
          is_working = engine_->scheduler().await_disk();
        }
        publish(engine_->scheduler().take_events());
      }
      engine_->scheduler().flush_disk();
    } catch (const std::exception& error) {
      fail_everything(error.what());
    }
    const std::scoped_lock lock(desk_->mutex);
    desk_->has_closed = true;
    desk_->has_settled.notify_all();
  }

  // Sleeps until there is something to do. Returns true if that is to use a quiet moment for the cluster.
  bool await_orders() {
    std::unique_lock lock(desk_->mutex);
    const auto is_called = [&] {
      return desk_->is_closing || !desk_->submitted.empty() || !desk_->cancelled.empty() ||
             std::exchange(desk_->has_cluster_changed, false);
    };
    if (engine_->cluster().needs_mending(true)) return !desk_->has_orders.wait_for(lock, kQuietTime, is_called);
    desk_->has_orders.wait(lock, is_called);
    return false;
  }

  // Returns false once the service is closing.
  bool take_orders() {
    std::unique_lock lock(desk_->mutex);
    const size_t context = engine_->deployment().limits.context;
    const auto is_too_long = [&](const auto& order) { return order.first.prompt.size() > context; };
    // Its retries would leave no quiet moment in which to take back the node that it needs. The orders stay on the desk
    // meanwhile, so that a failure reaches them.
    if (!desk_->is_closing && std::ranges::any_of(desk_->submitted, is_too_long)) {
      lock.unlock();
      engine_->tend(true);
      lock.lock();
    }
    auto submitted = std::exchange(desk_->submitted, {});
    const auto cancelled = std::exchange(desk_->cancelled, {});
    const bool is_closing = desk_->is_closing;
    lock.unlock();

    Scheduler& scheduler = engine_->scheduler();
    for (auto& [request, mailbox] : submitted) {
      mailbox->id = scheduler.add(std::move(request));
      mailboxes_.emplace(mailbox->id, mailbox);
    }
    for (const auto& mailbox : cancelled) scheduler.cancel(mailbox->id);
    if (is_closing) scheduler.cancel_all();
    return !is_closing;
  }

  // The counters go first, so that a client that has seen an event finds it counted.
  void publish(Scheduler::Events events) {
    const std::scoped_lock lock(desk_->mutex);
    desk_->counters = engine_->scheduler().counters();
    for (auto& [id, event] : events) {
      const bool ends = is_last(event);
      mailboxes_.at(id)->post(std::move(event));
      if (!ends) continue;
      mailboxes_.erase(id);
      if (--desk_->live_requests == 0) desk_->has_settled.notify_all();
    }
  }

  void fail_everything(const std::string& message) {
    std::unique_lock lock(desk_->mutex);
    if (desk_->is_closing) {
      lock.unlock();
      take_orders();
      return publish(engine_->scheduler().take_events());
    }
    log("error: {}", message);
    desk_->failure = message;
    for (const auto& [id, mailbox] : std::exchange(mailboxes_, {})) mailbox->post(event::Failed{message, true});
    for (const auto& [request, mailbox] : std::exchange(desk_->submitted, {}))
      mailbox->post(event::Failed{message, true});
    desk_->counters.failed_requests += std::exchange(desk_->live_requests, 0);
    desk_->counters.running_requests = 0;
    desk_->has_settled.notify_all();
  }

  std::unique_ptr<Engine> engine_;
  size_t queue_limit_;
  bool has_cache_folder_;
  // Clients were told its limits. A request that only a later plan has no room for fails as in an outage.
  const Deployment& first_deployment_;
  std::shared_ptr<Desk> desk_ = std::make_shared<Desk>();
  std::map<RequestId, std::shared_ptr<Mailbox>> mailboxes_;  // For the engine's thread alone.
  std::once_flag joined_;
  std::thread thread_;
};

}  // namespace

Workload serving_workload(size_t max_context, size_t sequences) {
  // Two for each conversation in progress: before its reply's header, and after the reply.
  return {.sequences = sequences,
          .snapshots = 2 * sequences,
          .max_context = max_context,
          .shares_pages = true,
          .is_watched = true};
}

std::unique_ptr<Service> start_service(std::unique_ptr<Engine> engine, const ServiceOptions& options) {
  return std::make_unique<EngineService>(std::move(engine), options);
}

}  // namespace yoke

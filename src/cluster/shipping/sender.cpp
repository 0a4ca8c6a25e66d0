#include <fmt/ranges.h>

#include <algorithm>
#include <thread>

#include "base/byte_size.h"
#include "base/environment.h"
#include "base/platform.h"
#include "base/progress.h"
#include "checkpoint/quantize.h"
#include "cluster/shipping/catalog.h"
#include "cluster/shipping/checkpoints.h"
#include "cluster/shipping/piece_cache.h"

namespace yoke {
namespace shipping {
namespace {

// Reads and sends what one rank requests, on enough threads that one is always ready to send.
class Courier {
 public:
  Courier(MessageLink& link, const Catalog& catalog, const WeightSource& weights, ProgressBoard::Row& progress)
      : link_(link), catalog_(catalog), weights_(weights), progress_(progress) {
    threads_.resize(std::clamp<size_t>(available_processors().useful_threads, 3, 16));
    for (std::thread& thread : threads_) thread = std::thread([this] { work(); });
  }
  Courier(const Courier&) = delete;
  Courier& operator=(const Courier&) = delete;
  ~Courier() {
    stop();
    for (std::thread& thread : threads_) thread.join();
    link_.send(encode(FromHead(Farewell())));
  }

  void accept(const Request& request) {
    if (request.piece >= catalog_.pieces.size()) fail("a node asked for weights outside its share");
    progress_.set_found(request.found_bytes);
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
    changed_.notify_one();
  }

 private:
  void stop() {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
    changed_.notify_all();
  }

  std::optional<Request> next_request() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return is_stopped_ || !requests_.empty(); });
    if (is_stopped_) return std::nullopt;
    const Request request = requests_.front();
    requests_.pop_front();
    return request;
  }

  void work() {
    while (const std::optional<Request> request = next_request()) {
      if (!deliver(*request)) stop();
    }
  }

  bool deliver(const Request& request) {
    const Piece& piece = catalog_.pieces[request.piece];
    Delivery delivery{request.piece};
    try {
      delivery.payload = read_payload(weights_, catalog_.weights[piece.weight].spec, piece);
    } catch (const std::exception& error) {
      link_.send(encode(FromHead(Denial{error.what()})));
      return false;
    }
    delivery.digest = sha256(delivery.payload);
    const bool is_held = delivery.digest == request.held;
    if (is_held) delivery.payload.clear();
    if (!link_.send(encode(FromHead(std::move(delivery))))) return false;
    if (!is_held) progress_.advance(catalog_.bytes_of(piece));
    return true;
  }

  MessageLink& link_;
  const Catalog& catalog_;
  const WeightSource& weights_;
  ProgressBoard::Row& progress_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request> requests_;
  bool is_stopped_ = false;
  std::vector<std::thread> threads_;
};

std::string describe(const Shipment& shipment, double seconds) {
  std::vector<std::string> parts = {"sent no weights"};
  const auto add = [&](uint64_t bytes, std::string_view what) {
    if (bytes != 0) parts.push_back(fmt::format("{} {}", format_byte_size(bytes), what));
  };
  if (shipment.sent != 0) {
    parts[0] = fmt::format("sent {} of weights in {:.1f} s ({}/s)", format_byte_size(shipment.sent), seconds,
                           format_byte_size(static_cast<uint64_t>(static_cast<double>(shipment.sent) / seconds)));
  }
  add(shipment.replaced, "replaced what was damaged or out of date");
  add(shipment.cached, "came from its cache");
  add(shipment.local, "came from its copy of the checkpoint");
  add(shipment.unkept, "did not fit its cache and will be sent again (see `yoke node --cache-size`)");
  return fmt::to_string(fmt::join(parts, "; "));
}

}  // namespace
}  // namespace shipping

struct WeightSender::State {
  shipping::Catalog common;
  std::shared_ptr<const WeightSource> weights;  // Null for random ones.
  ProgressBoard board;
};

WeightSender::WeightSender(const ModelSource& model) : state_(std::make_unique<State>()) {
  using namespace shipping;
  state_->common.model = model.without_paths();
  if (model.random_weights) return;
  const OpenCheckpoint checkpoint = open_checkpoint(model);
  state_->weights = model.with_quantization(checkpoint.original);
  state_->common.likeness = checkpoint.likeness;
  state_->common.stamp = digest_of(checkpoint.stamp, model.magnitudes);
}

WeightSender::~WeightSender() = default;

Shipment WeightSender::serve(MessageLink& link, const Share& share, const std::string& label) {
  using namespace shipping;
  Catalog catalog = state_->common;
  try {
    if (state_->weights) list_share(*state_->weights, share, catalog);
  } catch (const Error& error) {
    link.send(encode(FromHead(Denial{error.what()})));
    return {};
  }
  if (!link.send(encode(FromHead(catalog))) || !state_->weights) return {};

  const Clock::time_point start = Clock::now();
  ProgressBoard::Row progress(state_->board, label, catalog.total_bytes());
  Courier courier(link, catalog, *state_->weights, progress);
  for (std::string bytes; link.receive(bytes);) {
    const FromRank message = decode_from_rank(bytes);
    if (const auto* shipment = std::get_if<Shipment>(&message)) {
      progress.finish(fmt::format("{}: {}", label, describe(*shipment, seconds_since(start))));
      return *shipment;
    }
    courier.accept(std::get<Request>(message));
  }
  return {};
}

Magnitudes recall_magnitudes(const ModelSource& model, std::span<const WeightSpec> weights) {
  using namespace shipping;
  const WeightFormat format = parse_quantization(model.quantization);
  if (model.random_weights || !has_global_scale(format)) {
    return measure_magnitudes(*model.open_original_weights(), weights, format);
  }
  const OpenCheckpoint checkpoint = open_checkpoint(model);
  std::set<std::string> names;
  for (const WeightSpec& weight : weights) names.insert(weight.name);
  const Digest key = digest_of(checkpoint.stamp, model.quantization, std::vector(names.begin(), names.end()));

  constexpr uint64_t kBound = 64 << 20;
  PieceCache cache(default_cache_folder() / "magnitudes-v1", kBound, {key}, kBound / 8);
  Magnitudes magnitudes;
  if (const auto entry = cache.load(key); entry && entry->seal == digest_of(key, entry->payload)) {
    std::vector<WeightSpec> exceptions;  // Measuring these reads nothing, and logs why they stay as they are.
    std::ranges::copy_if(weights, std::back_inserter(exceptions), [&](const WeightSpec& weight) {
      return !is_quantized_on_load(weight, checkpoint.original->format_of(weight), format);
    });
    measure_magnitudes(*checkpoint.original, exceptions, format);
    wire::Reader{entry->payload}(magnitudes);
    return magnitudes;
  }
  magnitudes = measure_magnitudes(*checkpoint.original, weights, format);
  const std::string payload = to_wire(magnitudes);
  cache.store(key, digest_of(key, payload), payload);
  return magnitudes;
}

}  // namespace yoke

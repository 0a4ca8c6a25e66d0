#include <mlx/distributed/ops.h>
#include <mlx/transforms.h>

#include <algorithm>
#include <optional>

#include "backends/mlx/link.h"

namespace yoke::mlx {
namespace {

namespace distributed = mx::distributed;

// MLX runs only what an output needs, in an order that follows the graph's shape, and the ranks' graphs differ: one
// with no part of a block sums zeros, which depend on nothing. So each exchange is made to depend on the one before,
// and the last is always an output.
class RingLink final : public Link {
 public:
  bool is_lazy() const override { return true; }

  mx::array all_sum(const mx::array& in) override { return *(last_ = distributed::all_sum(after_last(in), ring_)); }

  // MLX gathers equal parts, so narrower ones are padded.
  mx::array all_gather(const mx::array& in, const std::vector<size_t>& offsets) override {
    const size_t rows = in.shape(0), members = offsets.size() - 1;
    size_t widest = 0;
    for (size_t i = 0; i < members; ++i) widest = std::max(widest, offsets[i + 1] - offsets[i]);
    const size_t missing = widest - in.shape(1);
    const mx::array own = missing == 0     ? in
                          : in.size() == 0 ? mx::zeros(shape(rows, widest), in.dtype())
                                           : mx::pad(in, {1}, {0}, shape(missing));
    last_ = distributed::all_gather(after_last(own), ring_);  // [member * rows][widest]
    if (rows == 1 && offsets.back() == members * widest) return mx::reshape(*last_, {1, -1});
    std::vector<mx::array> parts;
    for (size_t i = 0; i < members; ++i) {
      const size_t width = offsets[i + 1] - offsets[i];
      if (width != 0) parts.push_back(mx::slice(*last_, shape(i * rows, 0), shape((i + 1) * rows, width)));
    }
    return mx::concatenate(std::move(parts), 1);
  }

  void send(const mx::array& in, size_t rank) override {
    last_ = distributed::send(after_last(in), extent(rank), ring_);
  }

  // A stage receives before any other exchange.
  mx::array receive(const mx::Shape& shape, mx::Dtype type, size_t rank) override {
    return *(last_ = received_ = distributed::recv(shape, type, extent(rank), ring_));
  }

  std::vector<mx::array> start(std::vector<mx::array> outputs) override {
    // Metal kills a command buffer that waits for some 5 s, so the GPU must never wait for another stage: a message is
    // received beforehand, and sent by an evaluation of its own. That one finds nothing to do in a tensor split's
    // decode.
    if (received_) wait({*std::exchange(received_, std::nullopt)});
    std::vector<mx::array> exchanges;
    if (last_) exchanges.push_back(*std::exchange(last_, std::nullopt));
    blaming_peers([&] {
      mx::async_eval(std::move(outputs));
      mx::async_eval(exchanges);
    });
    return exchanges;
  }

  void wait(std::vector<mx::array> started) override {
    blaming_peers([&] { mx::eval(std::move(started)); });
  }

 private:
  static void blaming_peers(const auto& evaluate) {
    try {
      evaluate();
    } catch (const std::runtime_error& error) {
      const std::string_view message = error.what();
      if (message.starts_with("[ring]") || message.starts_with("[jaccl]")) throw PeerError(error.what());
      throw;
    }
  }

  mx::array after_last(const mx::array& in) const { return last_ ? mx::depends({in}, {*last_})[0] : in; }

  distributed::Group ring_ = distributed::init(/*strict=*/true);  // MLX remembers the transport that was opened.
  std::optional<mx::array> last_, received_;
};

}  // namespace

std::unique_ptr<Link> make_ring_link() { return std::make_unique<RingLink>(); }

}  // namespace yoke::mlx

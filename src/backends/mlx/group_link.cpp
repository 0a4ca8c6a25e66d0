#include <mlx/transforms.h>

#include "backends/mlx/link.h"

namespace yoke::mlx {
namespace {

class GroupLink final : public Link {
 public:
  GroupLink(Group& group, Range team, SumPrecision precision) : group_(group), team_(team), precision_(precision) {}

  mx::array all_sum(const mx::array& in) override {
    download(in);
    group_.all_sum(team_, host_, precision_);
    return upload(in.shape(), in.dtype());
  }

  void send(const mx::array& in, size_t rank) override {
    download(in);
    group_.wait(group_.start_send(rank, Lane::activations, std::as_bytes(std::span(host_))));
  }

  mx::array receive(const mx::Shape& shape, mx::Dtype type, size_t rank) override {
    host_.resize(static_cast<size_t>(shape[0]) * shape[1]);
    group_.wait(group_.start_receive(rank, Lane::activations, std::as_writable_bytes(std::span(host_))));
    return upload(shape, type);
  }

  void evaluate(std::vector<mx::array> outputs) override { mx::eval(std::move(outputs)); }

 private:
  void download(const mx::array& value) {
    mx::array floats = dense_floats(value);
    mx::eval(floats);
    host_.assign(floats.data<float>(), floats.data<float>() + floats.size());
  }

  mx::array upload(const mx::Shape& shape, mx::Dtype type) const { return mx::array(host_.begin(), shape, type); }

  Group& group_;
  Range team_;
  SumPrecision precision_;
  std::vector<float> host_;
};

}  // namespace

std::unique_ptr<Link> make_group_link(Group& group, Range team, SumPrecision precision) {
  return std::make_unique<GroupLink>(group, team, precision);
}

}  // namespace yoke::mlx

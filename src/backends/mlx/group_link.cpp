#include <mlx/transforms.h>

#include "backends/mlx/link.h"

namespace yoke::mlx {
namespace {

class GroupLink final : public Link {
 public:
  GroupLink(Group& group, Range team, SumPrecision precision) : group_(group), team_(team), precision_(precision) {}

  bool is_lazy() const override { return false; }

  mx::array all_sum(const mx::array& in) override {
    download(in);
    group_.all_sum(team_, host_, in.dtype() == mx::float32 ? SumPrecision::exact : precision_);
    return upload(in.shape(), in.dtype());
  }

  // The parts travel as [member][row][column].
  mx::array all_gather(const mx::array& in, const std::vector<size_t>& offsets) override {
    const size_t rows = in.shape(0);
    download(in);
    host_.insert(host_.begin(), rows * offsets[group_.rank() - team_.begin], 0);
    host_.resize(rows * offsets.back());
    std::vector<size_t> byte_offsets = offsets;
    for (size_t& offset : byte_offsets) offset *= rows * sizeof(float);
    group_.all_gather(team_, std::as_writable_bytes(std::span(host_)), byte_offsets);
    std::vector<mx::array> parts;
    parts.reserve(team_.size());
    for (size_t i = 0; i < team_.size(); ++i) {
      parts.emplace_back(host_.begin() + static_cast<ptrdiff_t>(rows * offsets[i]),
                         shape(rows, offsets[i + 1] - offsets[i]), in.dtype());
    }
    return mx::concatenate(std::move(parts), 1);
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

  std::vector<mx::array> start(std::vector<mx::array> outputs) override {
    mx::async_eval(std::move(outputs));
    return {};
  }

  void wait(std::vector<mx::array> started) override { mx::eval(std::move(started)); }

 private:
  void download(const mx::array& value) {
    if (value.size() == 0) return host_.clear();
    mx::array floats = mx::contiguous(mx::astype(value, mx::float32));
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

#include "backends/cuda/row_fuser.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace yoke::cuda {

RowFuser::RowFuser(const Program& program, Values& values, Schedule& schedule, const Batch& batch, const Cache& cache,
                   const Queue& queue)
    : program_(program), values_(values), schedule_(schedule), batch_(batch), cache_(cache), queue_(queue) {}

bool RowFuser::is_open(Value value) const { return std::ranges::count(drafts_, value, &Draft::result) != 0; }

bool RowFuser::writes(const Buffer* buffer) const {
  return std::ranges::any_of(drafts_, [&](const Draft& draft) {
    const auto is_tap = [&](const auto& view) {
      return view.second == buffer && (view.first == &Chain::after_norm || view.first == &Chain::after_mix);
    };
    return (draft.result && values_[*draft.result].home == buffer) || std::ranges::any_of(draft.views, is_tap);
  });
}

RowFuser::Draft& RowFuser::open(const ValueType& type, Chain::Source source, Buffer* in, Buffer* routes) {
  if (type.rows != rows_ || drafts_.size() == Chains::kMost || writes(in) || writes(routes)) flush();
  rows_ = type.rows;
  return drafts_.emplace_back(
      Draft{{.width = static_cast<int>(type.width), .source = source}, {{&Chain::in, in}, {&Chain::routes, routes}}});
}

Chain& RowFuser::begin(Value out, Chain::Source source, Buffer* in, Buffer* routes) {
  Draft& draft = open(program_[out], source, in, routes);
  draft.result = out;
  return draft.chain;
}

// The open chain that ends in `in`, if it can go on to `stage`, or else a new one.
RowFuser::Draft& RowFuser::continue_from(Value in, Stage stage, int span) {
  Values::Entry& entry = values_[in];
  const auto draft = std::ranges::find(drafts_, in, &Draft::result);
  if (draft != drafts_.end()) {
    // Others can have the value only from a stage that has an outlet, and only in one form.
    View Chain::* const outlet = draft->stage == Stage::first_norm ? &Chain::after_norm
                                 : draft->stage == Stage::mix      ? &Chain::after_mix
                                                                   : nullptr;
    const bool has_other_readers = entry.home_readers > 1;
    if (draft->stage < (stage == Stage::first_norm ? Stage::second_norm : stage) &&
        (span == 0 || draft->chain.span == 0 || span == draft->chain.span) &&
        (!has_other_readers || outlet != nullptr) && (entry.narrow == nullptr || entry.narrow == entry.home)) {
      if (has_other_readers) draft->views.emplace_back(outlet, entry.home);
      return *draft;
    }
  }
  return open(program_[in], Chain::Source::load, entry.home, nullptr);
}

RowFuser::Draft& RowFuser::apply(Value in, Stage stage, Value out, int span, View Chain::* field, Buffer* operand) {
  if (span > most_chain_span(span)) {
    fail("a norm over {} values is too wide for the GPU's kernels, whose limit is {}", span, most_chain_span(span));
  }
  if (writes(operand)) flush();
  Draft& draft = continue_from(in, stage, span);
  draft.stage = stage == Stage::first_norm && draft.stage != Stage::source ? Stage::second_norm : stage;
  draft.result = out;
  draft.chain.span = std::max(draft.chain.span, span);
  if (field != nullptr) draft.views.emplace_back(field, operand);
  return draft;
}

void RowFuser::copy_narrow(Value value) {
  flush();
  Values::Entry& entry = values_[value];
  if (entry.narrow == entry.home || std::exchange(entry.is_copied, true)) return;
  open(program_[value], Chain::Source::load, entry.home, nullptr).outs = {entry.narrow};
  flush();
}

void RowFuser::append(Value keys, Value values, Cache::Region region, CacheView shape) {
  pages_.emplace(region, shape);
  for (const auto& [value, place] : {std::pair(keys, Chain::Append::keys), std::pair(values, Chain::Append::values)}) {
    Draft& draft = continue_from(value, Stage::out, 0);
    draft.chain.append = place, draft.stage = Stage::out, draft.result.reset();
  }
  flush();
  pages_.reset();
}

std::vector<Buffer*> RowFuser::outlets_of(Value value) const {
  const Values::Entry& entry = values_[value];
  std::vector<Buffer*> outlets;
  if (entry.home_readers != 0) outlets.push_back(entry.home);
  if (entry.narrow != nullptr && entry.narrow != entry.home) outlets.push_back(entry.narrow);
  return outlets;
}

void RowFuser::flush(std::function<bool()> is_done) {
  if (drafts_.empty()) return;
  std::vector<Buffer*> buffers;
  for (Draft& draft : drafts_) {
    if (draft.result) draft.outs = outlets_of(*draft.result), values_[*draft.result].is_copied = true;
    for (const auto& [field, buffer] : draft.views) buffers.push_back(buffer);
    buffers.insert(buffers.end(), draft.outs.begin(), draft.outs.end());
  }
  schedule_.add(
      rows_, buffers,
      [this, drafts = std::exchange(drafts_, {}), pages = pages_, rows = rows_, is_done = std::move(is_done)] {
        if (is_done && is_done()) return;
        Chains all{.tokens = batch_.tokens()};
        if (pages) all.cache = cache_.pages(pages->first, pages->second);
        for (const Draft& draft : drafts) {
          Chain& chain = all.chains[all.count++] = draft.chain;
          for (const auto& [field, buffer] : draft.views) chain.*field = buffer != nullptr ? buffer->view : View();
          std::ranges::transform(draft.outs, chain.outs, &Buffer::view);
        }
        run_chains(queue_, all, batch_.count(rows));
      });
}

}  // namespace yoke::cuda

#include "backends/cuda/row_fuser.h"

#include <algorithm>

#include "base/error.h"

namespace yoke::cuda {

RowFuser::RowFuser(const Program& program, Values& values, Schedule& schedule, const Batch& batch, const Cache& cache,
                   const Queue& queue)
    : program_(program), values_(values), schedule_(schedule), batch_(batch), cache_(cache), queue_(queue) {}

bool RowFuser::can_continue(Value value) const {
  return std::ranges::any_of(chains_, [&](const OpenChain& chain) { return chain.drafts.back().out == value; });
}

bool RowFuser::writes(const Buffer* buffer) const {
  return std::ranges::any_of(chains_, [&](const OpenChain& chain) {
    return std::ranges::any_of(chain.drafts, [&](const Draft& draft) { return draft.out && values_[*draft.out].home == buffer; });
  });
}

void RowFuser::begin(const Draft& draft, const ValueType& type) {
  if (type.rows != rows_ || chains_.size() == Chains::kMost || writes(draft.view) || writes(draft.table)) flush();
  rows_ = type.rows;
  chains_.push_back({static_cast<int>(type.width), 1, {draft}});
}

void RowFuser::apply(Value in, const Draft& draft) {
  if (draft.span > most_chain_span(queue_)) {
    fail("a norm over {} values is too wide for this GPU, whose limit is {}", draft.span, most_chain_span(queue_));
  }
  if (writes(draft.view)) flush();
  const auto open = std::ranges::find_if(chains_, [&](const OpenChain& chain) {
    constexpr size_t kMostAdded = 3;  // The link and two stores.
    return chain.drafts.back().out == in && (chain.span == 1 || draft.span == 1 || chain.span == draft.span) &&
           with_stores(chain).size() + kMostAdded <= Chain::kMostLinks;
  });
  const bool is_fused = open != chains_.end();
  if (is_fused) --values_[in].home_readers;
  if (!is_fused) begin({{Link::Kind::load}, values_[in].home}, program_[in]);
  OpenChain& chain = is_fused ? *open : chains_.back();
  chain.span = std::max(chain.span, draft.span);
  chain.drafts.push_back(draft);
}

void RowFuser::copy_narrow(Value value) {
  flush();
  Values::Entry& entry = values_[value];
  if (entry.narrow == entry.home || std::exchange(entry.is_copied, true)) return;
  apply(value, {{Link::Kind::store}, entry.narrow});
  flush();
}

void RowFuser::append(Value keys, Value values, Cache::Region region, CacheView shape) {
  pages_.emplace(region, shape);
  apply(keys, {{Link::Kind::append}});
  apply(values, {{Link::Kind::append, true}});
  flush();
  pages_.reset();
}

std::vector<RowFuser::Draft> RowFuser::with_stores(const OpenChain& chain) const {
  std::vector<Draft> drafts;
  for (const Draft& draft : chain.drafts) {
    drafts.push_back(draft);
    if (!draft.out) continue;
    const Values::Entry& entry = values_[*draft.out];
    if (entry.home_readers != 0) drafts.push_back({{Link::Kind::store}, entry.home});
    if (entry.narrow != nullptr && entry.narrow != entry.home) drafts.push_back({{Link::Kind::store}, entry.narrow});
  }
  return drafts;
}

void RowFuser::flush() {
  if (chains_.empty()) return;
  std::vector<Buffer*> buffers;
  for (OpenChain& chain : chains_) {
    chain.drafts = with_stores(chain);
    for (const Draft& draft : chain.drafts) {
      buffers.insert(buffers.end(), {draft.view, draft.table});
      if (draft.out) values_[*draft.out].is_copied = true;
    }
  }
  schedule_.add(rows_, buffers, [this, chains = std::exchange(chains_, {}), pages = pages_, rows = rows_] {
    Chains all{.tokens = batch_.tokens()};
    if (pages) all.cache = cache_.pages(pages->first, pages->second);
    for (const OpenChain& open : chains) {
      Chain& chain = all.chains[all.count++];
      chain.width = open.width, chain.span = open.span;
      for (const Draft& draft : open.drafts) {
        Link& link = chain.links[chain.count++] = draft.link;
        if (draft.view != nullptr) link.view = draft.view->view;
        if (draft.table != nullptr) link.table = draft.table->data<float>();
      }
    }
    run_chains(queue_, all, batch_.count(rows));
  });
}

}  // namespace yoke::cuda

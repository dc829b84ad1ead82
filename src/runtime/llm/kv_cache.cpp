#include "runtime/llm/kv_cache.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::runtime {

KvCache::KvCache(int pages, int page_tokens, int context, bool is_lazy)
    : page_tokens_(page_tokens),
      context_(context),
      pages_(pages),
      tokens_(static_cast<size_t>(pages) * page_tokens),
      most_kept_(is_lazy ? pages_for(context) : pages) {
  blank_.reserve(pages);
}

int KvCache::pages_for(int tokens) const { return static_cast<int>(ceil_div(tokens, page_tokens_)); }

bool KvCache::Entry::operator<(const Entry& other) const {
  return parent != other.parent ? parent < other.parent : std::ranges::lexicographical_compare(tokens, other.tokens);
}

int32_t KvCache::take() {
  int32_t page = oldest_;
  if (!blank_.empty()) {
    page = blank_.back();
    blank_.pop_back();
  } else if (first_unused_ < pages() && kept_ <= most_kept_) {
    page = first_unused_++;
  }
  hold(page);
  // Whoever holds a page holds its parent too, and lets go of that later. So the oldest has no children.
  if (pages_[page].listed_tokens > 0) unlist(page);
  return page;
}

void KvCache::hold(int32_t page) {
  Page& state = pages_[page];
  if (state.holders++ > 0) return;
  most_kept_ = std::max(most_kept_, ++held_);
  if (state.listed_tokens == 0) return;
  (state.older == kNone ? oldest_ : pages_[state.older].newer) = state.newer;
  (state.newer == kNone ? newest_ : pages_[state.newer].older) = state.older;
  --kept_;
}

void KvCache::release(int32_t page) {
  Page& state = pages_[page];
  if (--state.holders > 0) return;
  --held_;
  if (state.listed_tokens == 0) return blank_.push_back(page);
  state.older = newest_;
  state.newer = kNone;
  (newest_ == kNone ? oldest_ : pages_[newest_].newer) = page;
  newest_ = page;
  ++kept_;
}

KvCache::Entry KvCache::entry(int32_t page) {
  const Page& state = pages_[page];
  return {state.parent, std::span(tokens_).subspan(static_cast<size_t>(page) * page_tokens_, state.listed_tokens),
          page};
}

void KvCache::list(int32_t page, int32_t parent, std::span<const Token> tokens) {
  std::ranges::copy(tokens, tokens_.begin() + static_cast<ptrdiff_t>(page) * page_tokens_);
  pages_[page].listed_tokens = static_cast<int>(tokens.size());
  pages_[page].parent = parent;
  if (parent != kNone) ++pages_[parent].children;
  listed_.insert(entry(page));
}

void KvCache::unlist(int32_t page) {
  listed_.erase(entry(page));
  if (pages_[page].parent != kNone) --pages_[pages_[page].parent].children;
  pages_[page].listed_tokens = 0;
}

KvCache::Match KvCache::closest(int32_t parent, std::span<const Token> tokens) const {
  Match best;
  const auto consider = [&](const Entry& other) {
    if (other.parent != parent) return;
    const auto common = static_cast<int>(std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin());
    if (common > best.tokens) best = {other.page, common};
  };
  // In sorted order, it is one of the two neighbours.
  const auto after = listed_.lower_bound({parent, tokens});
  if (after != listed_.begin()) consider(*std::prev(after));
  if (after != listed_.end()) consider(*after);
  return best;
}

Sequence::Sequence(KvCache& cache) : cache_(&cache) {}

Sequence& Sequence::operator=(Sequence&& other) noexcept {
  if (this == &other) return *this;
  truncate(0);
  cache_ = other.cache_;
  tokens_.swap(other.tokens_);
  pages_.swap(other.pages_);
  std::swap(shared_, other.shared_);
  return *this;
}

Sequence::~Sequence() { truncate(0); }

bool Sequence::reserve(int length) {
  if (length > cache_->context()) {
    fail("a sequence of ", length, " tokens exceeds the context of ", cache_->context(), "; raise --context");
  }
  const int missing = cache_->pages_for(length) - static_cast<int>(pages_.size());
  if (missing > cache_->free_pages()) return false;
  // Sized once for the whole context, so that no later step allocates.
  tokens_.reserve(cache_->context());
  pages_.reserve(cache_->pages_for(cache_->context()));
  for (int i = 0; i < missing; ++i) pages_.push_back(cache_->take());
  return true;
}

void Sequence::truncate(size_t length) {
  if (length < shared_ * cache_->page_tokens_) {
    shared_ = length / cache_->page_tokens_;
    length = shared_ * cache_->page_tokens_;
  }
  if (length < tokens_.size()) tokens_.resize(length);
  while (std::cmp_greater(pages_.size(), cache_->pages_for(this->length()))) {
    cache_->release(pages_.back());
    pages_.pop_back();
  }
}

std::span<const Token> Sequence::next_page_of(std::span<const Token> tokens) const {
  const std::span<const Token> rest = tokens.subspan(std::min(tokens.size(), shared_ * cache_->page_tokens_));
  return rest.first(std::min<size_t>(rest.size(), cache_->page_tokens_));
}

void Sequence::replace_next_page(int32_t page) {
  cache_->hold(page);
  if (shared_ == pages_.size()) return pages_.push_back(page);
  cache_->release(std::exchange(pages_[shared_], page));
}

void Sequence::reuse(std::span<const Token> tokens) {
  while (true) {
    const auto [page, common] = cache_->closest(last_shared(), next_page_of(tokens));
    const size_t end = shared_ * cache_->page_tokens_ + common;
    const bool whole = common == cache_->page_tokens_;
    if (!whole) {
      // To go on inside a page is to write to it. It is taken over if that costs others little, as at the end of a
      // conversation's last turn.
      if (end <= tokens_.size()) return;
      const KvCache::Page& state = cache_->pages_[page];
      if (state.holders > 0 || state.children > 0 || 2 * common < state.listed_tokens) return;
    }
    replace_next_page(page);
    if (end > tokens_.size())
      tokens_.insert(tokens_.end(), tokens.begin() + length(), tokens.begin() + static_cast<ptrdiff_t>(end));
    if (!whole) return cache_->unlist(page);
    ++shared_;
  }
}

void Sequence::share() {
  for (; std::ssize(next_page_of(tokens_)) == cache_->page_tokens_; ++shared_) {
    const auto [twin, common] = cache_->closest(last_shared(), next_page_of(tokens_));
    if (common == cache_->page_tokens_) {
      replace_next_page(twin);
    } else {
      cache_->list(pages_[shared_], last_shared(), next_page_of(tokens_));
    }
  }
}

void Sequence::retire() {
  share();
  const std::span<const Token> rest = next_page_of(tokens_);
  if (cache_->closest(last_shared(), rest).tokens < std::ssize(rest))
    cache_->list(pages_[shared_], last_shared(), rest);
  truncate(0);
}

}  // namespace treadle::runtime

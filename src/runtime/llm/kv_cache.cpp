#include "runtime/llm/kv_cache.h"

#include <utility>

#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::runtime {

KvCache::KvCache(int pages, int page_tokens, int context)
    : pages_(pages), page_tokens_(page_tokens), context_(context) {
  free_.reserve(pages);
  for (int32_t page = pages - 1; page >= 0; --page) free_.push_back(page);
}

int KvCache::pages_for(int tokens) const { return static_cast<int>(ceil_div(tokens, page_tokens_)); }

Sequence::Sequence(KvCache& cache) : cache_(&cache) {}

Sequence& Sequence::operator=(Sequence&& other) noexcept {
  if (this == &other) return *this;
  truncate(0);
  cache_ = other.cache_;
  tokens_.swap(other.tokens_);
  pages_.swap(other.pages_);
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
  for (int i = 0; i < missing; ++i) {
    pages_.push_back(cache_->free_.back());
    cache_->free_.pop_back();
  }
  return true;
}

void Sequence::truncate(size_t length) {
  if (length < tokens_.size()) tokens_.resize(length);
  while (std::cmp_greater(pages_.size(), cache_->pages_for(this->length()))) {
    cache_->free_.push_back(pages_.back());
    pages_.pop_back();
  }
}

}  // namespace treadle::runtime

// Who holds which page of the KV cache. The pages themselves are on the device.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

class KvCache {
 public:
  // `context` is the most tokens that one sequence may hold.
  KvCache(int pages, int page_tokens, int context);
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  int pages() const { return pages_; }
  int free_pages() const { return static_cast<int>(free_.size()); }
  int context() const { return context_; }
  int pages_for(int tokens) const;

 private:
  friend class Sequence;
  int pages_;
  int page_tokens_;
  int context_;
  std::vector<int32_t> free_;  // a stack, so that pages already in memory are used again first
};

// Tokens whose keys and values are in the cache. Gives its pages back when it goes, so the cache outlives it.
class Sequence {
 public:
  explicit Sequence(KvCache& cache);
  Sequence(Sequence&& other) noexcept = default;
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  int length() const { return static_cast<int>(tokens_.size()); }
  std::span<const Token> tokens() const { return tokens_; }
  std::span<const int32_t> pages() const { return pages_; }

  // Takes pages until it could hold `length` tokens. If too few are free, takes none and returns false.
  [[nodiscard]] bool reserve(int length);
  // Forgets the tokens from `length` on, and frees the pages that it then does not need.
  void truncate(size_t length);

 private:
  friend class Model;  // which alone knows that a token has reached the cache
  KvCache* cache_;
  std::vector<Token> tokens_;
  std::vector<int32_t> pages_;
};

}  // namespace treadle::runtime

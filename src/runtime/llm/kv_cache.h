// Who holds which page of the KV cache, and which tokens a page is known to hold. The pages themselves are on the
// device.
//
// A page that a sequence has shared is listed under its tokens and the page before it, so the list is a tree of
// prefixes. Any number of sequences may hold it, and none writes to it. When the last lets go it counts as free, yet
// stays listed until its room is needed, least recently used first.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace treadle::runtime {

class KvCache {
 public:
  // `context` is the most tokens that one sequence may hold. With `is_lazy`, a page takes memory only once it is used,
  // so the pages kept for reuse are limited to one context, or to the most that were ever held at once.
  KvCache(int pages, int page_tokens, int context, bool is_lazy = false);
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  int pages() const { return static_cast<int>(pages_.size()); }
  int free_pages() const { return pages() - held_; }
  // Those of the free pages that are listed.
  int kept_pages() const { return kept_; }
  int context() const { return context_; }
  int pages_for(int tokens) const;

 private:
  friend class Sequence;
  static constexpr int32_t kNone = -1;

  struct Page {
    int holders = 0;
    int listed_tokens = 0;  // 0 unless it is listed
    int32_t parent = kNone;
    int children = 0;
    int32_t older = kNone, newer = kNone;  // among the kept pages
  };
  struct Entry {
    int32_t parent = kNone;
    std::span<const Token> tokens;
    int32_t page = kNone;

    bool operator<(const Entry& other) const;
  };
  struct Match {
    int32_t page = kNone;
    int tokens = 0;
  };

  // One is free.
  int32_t take();
  void hold(int32_t page);
  void release(int32_t page);
  void list(int32_t page, int32_t parent, std::span<const Token> tokens);
  void unlist(int32_t page);
  Entry entry(int32_t page);
  // The child of `parent` that begins with the most of `tokens`.
  Match closest(int32_t parent, std::span<const Token> tokens) const;

  int page_tokens_;
  int context_;
  std::vector<Page> pages_;
  std::vector<Token> tokens_;  // of the listed pages
  std::set<Entry> listed_;
  std::vector<int32_t> blank_;  // a stack, so that pages already in memory are used again first
  int32_t first_unused_ = 0;
  int32_t oldest_ = kNone, newest_ = kNone;
  int held_ = 0;
  int kept_ = 0;
  int most_kept_;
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
  // Forgets the tokens from `length` on, and frees the pages that it then does not need. It keeps a shared page whole
  // or not at all.
  void truncate(size_t length);

  // Grows towards `tokens`, which begin with its own, as far as listed pages have them.
  void reuse(std::span<const Token> tokens);
  // Lists its full pages.
  void share();
  // Lists all of its pages, and then gives them back.
  void retire();

 private:
  friend class Model;  // which alone knows that a token has reached the cache

  int32_t last_shared() const { return shared_ == 0 ? KvCache::kNone : pages_[shared_ - 1]; }
  // Those of `tokens` that belong in the first page that is not shared.
  std::span<const Token> next_page_of(std::span<const Token> tokens) const;
  void replace_next_page(int32_t page);

  KvCache* cache_;
  std::vector<Token> tokens_;
  std::vector<int32_t> pages_;
  size_t shared_ = 0;  // how many of the first pages are listed
};

}  // namespace treadle::runtime

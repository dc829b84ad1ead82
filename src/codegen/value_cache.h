// Remembers what a back end has emitted for each expression, for as long as that value may be used again.
//
// An entry dies with the When or Loop that it was made in, and goes stale when a buffer that it reads is stored to.
// A back end reports statements in the order that it emits them:
//
//   Store    evaluate the index and all values, then stored(store.buffer)
//   When     evaluate the condition, enter_branch(), the body, leave()
//   Loop     evaluate the extent, enter_loop(loop), the body, leave()
//   Barrier  barrier()
//
// A store only notes the time, and a lookup compares times, so neither walks the entries.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/kernel.h"

namespace treadle::codegen {

template <typename Value>
class ValueCache {
 public:
  explicit ValueCache(const ir::Kernel& kernel) : stored_at_(kernel.buffers.size()) {
    for (const ir::Buffer& buffer : kernel.buffers) {
      if (buffer.scope == ir::Scope::kShared) shared_.push_back(numbers_.size());
      numbers_.emplace(buffer.name, numbers_.size());
    }
  }

  // Null if there is no usable value. The pointer is good until the next insert or leave().
  const Value* find(const ir::Expr& expr) const { return find_key(expr->id); }
  void insert(const ir::Expr& expr, Value value) { insert_key(expr->id, expr, std::move(value)); }

  // The same for all `width` elements of a wide load, which loads that differ only in `integer` share.
  const Value* find_wide(const ir::Expr& load) const { return find_key(wide_key(load)); }
  void insert_wide(const ir::Expr& load, Value value) { insert_key(wide_key(load), load, std::move(value)); }

  void stored(const std::string& buffer) { invalidate({numbers_.at(buffer)}); }
  void barrier() { invalidate(shared_); }

  void enter_branch() { scope_starts_.push_back(inserted_.size()); }
  // A later turn sees the stores of an earlier one, so they count from the start.
  void enter_loop(const ir::Loop& loop) {
    invalidate_changes_in(loop.body);
    enter_branch();
  }
  // What went stale inside stays stale.
  void leave() {
    for (; inserted_.size() > scope_starts_.back(); inserted_.pop_back()) entries_.erase(inserted_.back());
    scope_starts_.pop_back();
  }

 private:
  using BufferSet = std::vector<size_t>;  // sorted

  struct Entry {
    Value value;
    const BufferSet* reads;
    uint64_t made_at;
  };

  static ir::ExprId wide_key(const ir::Expr& load) {
    const uint64_t form = static_cast<uint64_t>(load->width) << 8U | static_cast<uint64_t>(load->stored);
    const uint64_t salt = std::hash<std::string>{}(load->name) + form * 0x9E3779B97F4A7C15U;
    const ir::ExprId& index = load->args[0]->id;
    return {index.low ^ salt, index.high + form};
  }

  const Value* find_key(const ir::ExprId& key) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    const Entry& entry = found->second;
    for (const size_t buffer : *entry.reads) {
      if (stored_at_[buffer] > entry.made_at) return nullptr;
    }
    return &entry.value;
  }

  void insert_key(const ir::ExprId& key, const ir::Expr& expr, Value value) {
    entries_.insert_or_assign(key, Entry{std::move(value), &read_by(expr), now_});
    inserted_.push_back(key);
  }

  void invalidate(const BufferSet& buffers) {
    ++now_;
    for (const size_t buffer : buffers) stored_at_[buffer] = now_;
  }

  const BufferSet& read_by(const ir::Expr& expr) {
    if (const auto found = reads_.find(expr->id); found != reads_.end()) return found->second;
    BufferSet buffers;
    if (expr->op == ir::Op::kLoad) buffers.push_back(numbers_.at(expr->name));
    for (const ir::Expr& arg : expr->args) std::ranges::copy(read_by(arg), std::back_inserter(buffers));
    std::ranges::sort(buffers);
    buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
    return reads_[expr->id] = std::move(buffers);
  }

  void invalidate_changes_in(const ir::Body& body) {
    for (const ir::Statement& statement : body) {
      if (const auto* store = statement.as<ir::Store>()) stored(store->buffer);
      if (const auto* loop = statement.as<ir::Loop>()) invalidate_changes_in(loop->body);
      if (const auto* when = statement.as<ir::When>()) invalidate_changes_in(when->body);
      if (statement.as<ir::Barrier>() != nullptr) barrier();
    }
  }

  std::unordered_map<std::string, size_t> numbers_;
  BufferSet shared_;
  std::unordered_map<ir::ExprId, BufferSet, ir::ExprId::Hash> reads_;
  std::unordered_map<ir::ExprId, Entry, ir::ExprId::Hash> entries_;
  std::vector<ir::ExprId> inserted_;
  std::vector<size_t> scope_starts_;  // positions in inserted_
  std::vector<uint64_t> stored_at_;
  uint64_t now_ = 0;
};

}  // namespace treadle::codegen

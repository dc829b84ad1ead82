#include <algorithm>
#include <utility>

#include "ir/linear.h"
#include "lower/passes.h"

namespace treadle::lower {
namespace {

using ir::Expr;
using ir::Store;
using ir::Type;

// Narrow values as the bits of one word; missing ones are 0.
Expr word_of(Type type, std::vector<Expr> values) {
  values.resize(32 / bits_of(type), widened(type) == Type::kF32 ? Expr(0.0F) : Expr(0));
  if (type == Type::kF16) return make(ir::Op::kFloatsToHalves, std::move(values));
  if (type == Type::kBF16) {
    // A copy keeps its words.
    for (const Expr& word : loads_in(values[0])) {
      if (word->type == Type::kI32 && same(values[0], bitcast(word << 16)) && same(values[1], bitcast(word & -0x10000)))
        return word;
    }
    return bf16_bits(values[0]) | bf16_bits(values[1]) << 16;
  }
  return make(ir::Op::kPackBytes, std::move(values));
}

// Joins each `count` stores that follow each other from a multiple of `count`, if `wanted` takes their type.
void join(std::vector<Store>& stores, int64_t count, const std::function<bool(Type)>& wanted) {
  std::vector<Store> result;
  for (size_t first = 0; first < stores.size(); ++first) {
    Store joined = stores[first];
    if (joined.values.empty()) continue;
    std::vector<Store*> parts;
    const bool aligned = wanted(joined.type) && joined.values.size() == 1 && known_divisor(joined.index) % count == 0;
    for (size_t i = first + 1; aligned && i < stores.size() && std::ssize(parts) + 1 < count; ++i) {
      Store& next = stores[i];
      if (next.buffer != joined.buffer || next.values.empty()) continue;
      if (next.type != joined.type || next.values.size() != 1 ||
          !same(next.index, joined.index + std::ssize(parts) + 1))
        break;
      parts.push_back(&next);
    }
    if (std::ssize(parts) + 1 == count) {
      for (Store* part : parts) joined.values.push_back(std::exchange(part->values, {})[0]);
      if (bits_of(joined.type) < 32)
        joined = {joined.buffer, Type::kI32, joined.index / count, {word_of(joined.type, joined.values)}};
    }
    result.push_back(std::move(joined));
  }
  stores = std::move(result);
}

// Sorts each stretch of stores whose places differ only by constants.
void sort_neighbours(std::vector<Store>& stores) {
  for (auto first = stores.begin(); first != stores.end();) {
    const auto end = std::find_if(first, stores.end(), [&](const Store& other) {
      return other.buffer != first->buffer || other.type != first->type || !as_integer(other.index - first->index);
    });
    std::ranges::stable_sort(first, end, {}, [](const Store& store) { return linear_form(store.index).constant; });
    first = end;
  }
}

void flush(std::vector<Store>& run, ir::Body& into) {
  sort_neighbours(run);
  join(run, 4, [](Type type) { return bits_of(type) == 8; });
  join(run, 2, [](Type type) { return bits_of(type) == 16; });
  for (const int count : {4, 2}) join(run, count, [](Type type) { return type == Type::kI32 || type == Type::kF32; });
  for (Store& store : run) {
    if (bits_of(store.type) == 16) store.values = {word_of(store.type, store.values)};
    into.push_back({std::move(store)});
  }
  run.clear();
}

void widen_in(const ir::Kernel& kernel, ir::Body& body) {
  ir::Body result;
  // Stores to memory of which none reads what any writes, so that they may change places.
  std::vector<Store> run;
  std::set<std::string> read;
  std::set<std::string> written;
  for (ir::Statement& statement : body) {
    if (ir::Body* inner = body_of(statement)) widen_in(kernel, *inner);
    Store* store = statement.as<Store>();
    if (store != nullptr && kernel.buffer(store->buffer).scope == ir::Scope::kRegister) store = nullptr;
    std::set<std::string> reads = store != nullptr ? buffers_read(statement) : std::set<std::string>();
    if (store == nullptr || read.contains(store->buffer) ||
        std::ranges::any_of(reads, [&](auto& name) { return written.contains(name); })) {
      flush(run, result);
      read.clear();
      written.clear();
    }
    if (store == nullptr) {
      result.push_back(std::move(statement));
      continue;
    }
    read.merge(reads);
    written.insert(store->buffer);
    run.push_back(std::move(*store));
  }
  flush(run, result);
  body = std::move(result);
}

}  // namespace

void widen_stores(ir::Kernel& kernel) { widen_in(kernel, kernel.body); }

}  // namespace treadle::lower

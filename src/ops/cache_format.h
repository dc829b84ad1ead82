// How the KV cache keeps its elements: as floats, or as bytes with an f32 scale for each token and head.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace treadle::ops {

struct CacheFormat {
  std::string_view name;
  ir::Type type = ir::Type::kF16;
  // Of bytes. The scale makes a head's largest magnitude `largest`.
  float largest = 0;
  ir::Expr (*encode)(const ir::Expr& value) = nullptr;
  ir::Expr (*decode)(const ir::Expr& code) = nullptr;

  bool is_scaled() const { return decode != nullptr; }
};

std::span<const CacheFormat> cache_formats();
// Throws if there is none of that name.
const CacheFormat& cache_format(std::string_view name);

// The keys, or the values, of a layer.
struct Cached {
  ir::Tensor elements;                  // [page, head, token of the page, element]
  ir::Tensor scales;                    // [page, head, token of the page], if there is a format
  const CacheFormat* format = nullptr;  // null for floats

  // The decoded element.
  ir::Expr at(const std::vector<ir::Expr>& slot) const;
  int64_t heads() const { return elements.extents[1]->integer; }
  int64_t width() const { return elements.width(); }
};

Cached declare_cached(ir::Graph& graph, const std::string& name, const std::vector<int64_t>& shape,
                      const CacheFormat& format);

struct CacheEntry {
  const Cached* into = nullptr;
  ir::Formula value;  // at [token, head, element]
};

// Rounds the graph's tokens into scaled caches of one shape. `slot` takes the entries' axes.
void store_scaled(ir::Graph& graph, const std::vector<CacheEntry>& entries,
                  const std::function<std::vector<ir::Expr>(ir::Axes)>& slot);

}  // namespace treadle::ops

#include "ops/cache_format.h"

#include <algorithm>
#include <array>

#include "ir/fp8.h"
#include "support/error.h"

namespace treadle::ops {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Type;

// It keeps a quotient finite where all values are zero.
constexpr float kLeastScale = 1e-30F;

Expr int8_code(const Expr& value) { return to_int(round(value)) + 128; }
Expr int8_value(const Expr& code) { return to_float(code - 128); }

constexpr std::array<CacheFormat, 4> kFormats = {{{"f32", Type::kF32},
                                                  {"f16", Type::kF16},
                                                  {"fp8", Type::kU8, ir::kLargestFp8, ir::fp8_code, ir::fp8_value},
                                                  {"int8", Type::kU8, 127, int8_code, int8_value}}};

}  // namespace

std::span<const CacheFormat> cache_formats() { return kFormats; }

const CacheFormat& cache_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormats, name, &CacheFormat::name);
  if (found == kFormats.end()) fail("there is no cache format '", name, "'");
  return *found;
}

Expr Cached::at(const std::vector<Expr>& slot) const {
  if (format == nullptr) return elements.at(slot);
  return format->decode(elements.at(slot)) * scales.at({slot.begin(), slot.end() - 1});
}

Cached declare_cached(ir::Graph& graph, const std::string& name, const std::vector<int64_t>& shape,
                      const CacheFormat& format) {
  const ir::Tensor elements = graph.declare(name, format.type, shape, ir::Role::kCache);
  if (!format.is_scaled()) return {elements};
  return {elements, graph.declare("scale_of_" + name, Type::kF32, {shape.begin(), shape.end() - 1}, ir::Role::kCache),
          &format};
}

void store_scaled(ir::Graph& graph, const std::vector<CacheEntry>& entries,
                  const std::function<std::vector<Expr>(Axes)>& slot) {
  const std::vector<ir::Extent> extents = {graph.count, entries[0].into->heads(), entries[0].into->width()};
  std::vector<ir::Tensor> scales;
  for (const CacheEntry& entry : entries) {
    const auto needed = [&](Axes i) { return abs(entry.value(i)) * (1 / entry.into->format->largest); };
    scales.push_back(graph.reduce("scale", ir::Reducer::kMax, extents, needed, kLeastScale));
  }
  const auto place_of_scale = [&](Axes i) {
    std::vector<Expr> place = slot(std::array{i[0], i[1], Expr(0)});
    place.pop_back();
    return place;
  };
  graph.scatter("append_scales", {extents[0], extents[1]}, [&](Axes i) {
    std::vector<ir::Assignment> assignments;
    for (size_t n = 0; n < entries.size(); ++n)
      assignments.push_back({entries[n].into->scales.name, place_of_scale(i), scales[n](i[0], i[1])});
    return assignments;
  });
  // Reading the scales back leaves the reductions one user, whose kernel they then share.
  graph.scatter("append", extents, [&](Axes i) {
    std::vector<ir::Assignment> assignments;
    for (const auto& [into, value] : entries) {
      assignments.push_back(
          {into->elements.name, slot(i), into->format->encode(value(i) / into->scales.at(place_of_scale(i)))});
    }
    return assignments;
  });
}

}  // namespace treadle::ops

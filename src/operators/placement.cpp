#include "operators/placement.h"

#include <algorithm>
#include <numeric>

#include "ir/view.h"

namespace treadle::operators {
namespace {

using Part = Placement::Part;

// The first `count` dimensions as runs that each have one stride, slowest first. With several, nothing is fixed.
void add_rows(const DLTensor& tensor, int count, Placement& placement) {
  Part* const runs = placement.all_parts.data();
  int& found = placement.part_count;
  int64_t rows = 1;
  for (int d = count; d-- > 0; rows *= tensor.shape[d]) {
    if (tensor.shape[d] == 1) continue;
    const int64_t stride = runtime::stride_of(tensor, d);
    if (found == 0 || runs[found - 1].stride.value * runs[found - 1].extent.value != stride)
      runs[found++] = {.axis = '*', .stride = {stride}, .divisor = {rows, found > 0 ? 1 : 0}, .extent = {1, 1}};
    runs[found - 1].extent.value *= tensor.shape[d];
  }
  if (found == 0) runs[found++] = {.axis = '*', .stride = {count == 0 ? 0 : runtime::stride_of(tensor, count - 1)}};
  runs[found - 1].extent = {};
  runs[0].divisor = {1};
  std::reverse(runs, runs + found);
}

}  // namespace

Placement place(const Request& request, size_t index) {
  const Operator& definition = request.definition();
  const Parameter& parameter = definition.parameters[index];
  const DLTensor& tensor = *request.tensor(index);
  const int64_t bytes = tensor.dtype.bits / 8;
  Placement placement{runtime::place_of(tensor)};
  if (runtime::element_count(tensor) == 0) return placement;
  if (tensor.data == nullptr) request.refuse(parameter.name, " has no memory of its own; give a plain tensor");
  if (placement.start.offset % bytes != 0)
    request.refuse(parameter.name, " starts in the middle of an element; give a copy");
  placement.first = static_cast<int64_t>(placement.start.offset % runtime::kTensorAlignment) / bytes;
  placement.start.offset -= placement.first * bytes;

  for (int d = 0; d < tensor.ndim; ++d) {
    if (tensor.shape[d] > 1 && runtime::stride_of(tensor, d) < (parameter.is_written() ? 1 : 0))
      request.refuse(parameter.name, " has the stride ", runtime::stride_of(tensor, d), " in dimension ", d,
                     "; give a contiguous copy");
  }
  if (parameter.is_written() && runtime::span_of(tensor) < runtime::element_count(tensor))
    request.refuse(parameter.name, " has elements that share memory; give a contiguous tensor");
  const int row_dimensions =
      parameter.axes.starts_with('*') ? tensor.ndim + 1 - static_cast<int>(parameter.axes.size()) : -1;
  if (row_dimensions >= 0) add_rows(tensor, row_dimensions, placement);
  const bool has_runs = placement.part_count > 1;
  for (int i = row_dimensions >= 0 ? 1 : 0; i < std::ssize(parameter.axes); ++i) {
    const int d = tensor.ndim - static_cast<int>(parameter.axes.size()) + i;
    placement.all_parts[placement.part_count++] = {i, parameter.axes[i], {runtime::stride_of(tensor, d)}};
  }

  // A stride means nothing where the extent is 1. Along a free axis, it should be the one that a longer tensor has.
  const std::span parts = std::span(placement.all_parts).first(placement.part_count);
  const auto is_free = [&](const Part& part) { return definition.free_axes.find(part.axis) != std::string_view::npos; };
  int64_t inner = 1;
  for (size_t i = parts.size(); i-- > 0;) {
    const int64_t extent = request.extent(parts[i].axis);
    int64_t& stride = parts[i].stride.value;
    if (extent == 1) stride = is_free(parts[i]) ? std::max(stride, inner) : 0;
    if (stride != 0) inner = stride * extent;
  }
  // A stride may change with the extent of any free axis that lies within it.
  for (Part& part : parts) {
    for (const Part& other : parts) {
      const bool is_within = std::pair(other.stride.value, &part) < std::pair(part.stride.value, &other);
      if (!is_free(other) || other.stride.value == 0 || !is_within) continue;
      part.stride.factor = std::gcd(std::gcd(part.stride.factor, other.stride.value),
                                    std::gcd(part.stride.value, runtime::kTensorAlignment / bytes));
    }
    if (has_runs && part.axis == '*' && part.stride.value != 0)
      part.stride.factor = std::gcd(std::gcd(part.stride.factor, part.stride.value), runtime::kTensorAlignment / bytes);
  }
  return placement;
}

}  // namespace treadle::operators

// Where a call's tensor keeps its elements, split into what is compiled in and what comes with the launch.
#pragma once

#include "operators/request.h"

namespace treadle::operators {

struct Number {
  int64_t value = 0;
  // If not 0, the code knows only that the value is a multiple of this.
  int64_t factor = 0;

  bool is_free() const { return factor != 0; }
};

// As an ir::View, in elements of the caller's type.
struct Placement {
  struct Part {
    int dimension = 0;
    char axis = 0;
    Number stride;
    Number divisor{1};
    Number extent;  // 0 for a dimension's slowest part
  };

  runtime::BufferRef start;  // aligned
  int64_t first = 0;
  int part_count = 0;  // 0 if the tensor has no elements
  std::array<Part, kMostDimensions + 1> all_parts;

  std::span<const Part> parts() const { return std::span(all_parts).first(part_count); }
};

// Throws if the tensor's strides are negative, or if it is written and has elements in one place.
Placement place(const Request& request, size_t index);

}  // namespace treadle::operators

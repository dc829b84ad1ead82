// Products without matrix instructions whose weights lie in a caller's tensor, so that no schedule can pack them.
#pragma once

#include "schedule/rules/product.h"

namespace treadle::schedule {

enum class Reading : uint8_t {
  kAsPacked,    // the schedules for packed weights suit it as it lies
  kAlongDepth,  // on a CPU, a vector's lanes share the k axis of a few rows
  kAlongRows,   // on a CPU, they hold neighbouring rows
  kInTiles,     // both operands are copied a tile at a time, in the order in which they are multiplied
};

// Whether each factor serves either all the tokens or all the rows, and one of the latter reads a caller's tensor.
bool is_strided(const Scheduler& s, const Product& product);
// One that suits them all.
Reading choose_reading(const Scheduler& s, std::span<const Product> products);

// In any other way than as packed. In tiles, the length of the sum may be known only at run time.
void schedule_strided(Scheduler& s, const Product& product, Reading reading);

}  // namespace treadle::schedule

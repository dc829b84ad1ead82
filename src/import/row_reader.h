// Reads a tensor row after row, however its files hold it.
#pragma once

#include <functional>
#include <span>

#include "import/checkpoint.h"

namespace treadle::import {

// Fills `into` with whole rows of the tensor's format, from row `first` on.
using RowReader = std::function<void(int64_t first, std::span<std::byte> into)>;

// It holds all of a tensor that is stored column by column, and little of any other. The tensor must outlive it.
RowReader row_reader(const TensorInfo& tensor, int64_t row_bytes);

// All of a small tensor, as it is stored.
template <typename Value>
std::vector<Value> read_values(const TensorInfo& tensor) {
  std::vector<Value> values(tensor.bytes / sizeof(Value));
  InputFile(tensor.file).read(tensor.offset, std::as_writable_bytes(std::span(values)));
  return values;
}

}  // namespace treadle::import

#include "import/fused_tensors.h"

#include "import/file_checks.h"
#include "support/error.h"

namespace treadle::import {

TensorInfo rows_of(TensorInfo whole, int64_t first, int64_t rows) {
  const uint64_t row_bytes = whole.bytes / (whole.shape.size() > 2 ? whole.shape[0] * whole.shape[1] : whole.shape[0]);
  whole.shape = {rows, whole.shape.back()};
  whole.offset += first * row_bytes;
  whole.bytes = rows * row_bytes;
  return whole;
}

void split_fused_experts(std::map<std::string, TensorInfo>& tensors) {
  std::map<std::string, TensorInfo> parts;
  std::erase_if(tensors, [&](const auto& entry) {
    const auto& [name, whole] = entry;
    const bool is_pair = name.ends_with(".experts.gate_up_proj");
    if (!is_pair && !name.ends_with(".experts.down_proj")) return false;
    const std::vector<int64_t>& shape = whole.shape;
    const bool is_plain = whole.format == "f32" || whole.format == "f16" || whole.format == "bf16";
    if (!is_plain || shape.size() != 3 || whole.bytes == 0 || (is_pair && shape[1] % 2 != 0) ||
        parts.size() + shape[0] > kMaxTensors) {
      fail(whole.file, ": tensor ", printable(whole.stored_name), " is ", whole.format, " [", join(shape),
           "]; fused experts must be a stack of f32, f16 or bf16 matrices");
    }
    const int64_t rows = is_pair ? shape[1] / 2 : shape[1];
    for (int64_t expert = 0; expert < shape[0]; ++expert) {
      const std::string module = cat(name.substr(0, name.rfind('.') + 1), expert);
      parts[module + (is_pair ? ".gate_proj.weight" : ".down_proj.weight")] = rows_of(whole, expert * shape[1], rows);
      if (is_pair) parts[module + ".up_proj.weight"] = rows_of(whole, expert * shape[1] + rows, rows);
    }
    return true;
  });
  tensors.merge(parts);
}

}  // namespace treadle::import

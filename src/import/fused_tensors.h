// Matrices that one stored tensor holds one after another, as tensors of their own. Nothing is copied.
#pragma once

#include "import/checkpoint.h"

namespace treadle::import {

// Some rows of a plain matrix, or of a stack of them.
TensorInfo rows_of(TensorInfo whole, int64_t first, int64_t rows);

// Gives each expert in transformers' `experts.gate_up_proj` and `experts.down_proj` its three matrices.
void split_fused_experts(std::map<std::string, TensorInfo>& tensors);

}  // namespace treadle::import

#pragma once

#include <string>

#include "models/weights.h"

namespace treadle::compiler {

// Stored bytes that, repeated, stand in for the tensor. A matrix keeps its input's size and a vector is near 1, so
// activations stay finite and cost what real ones do.
std::string random_pattern(const models::NeededTensor& tensor);

}  // namespace treadle::compiler

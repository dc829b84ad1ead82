// What authored programs and the operator library both need to make a package of graphs.
#pragma once

#include <optional>

#include "compiler/program.h"
#include "runtime/graph/tensors.h"

namespace treadle::lang {

// How the IR holds an element. FP8 numbers and bools are their bytes, and an int64 is its low word.
std::optional<ir::Type> element_type(DLDataType type);

// The graphs are variants of one function, for ever larger sizes.
compiler::Program graph_program(std::vector<compiler::FusedGraph> graphs, const target::Target& target);

}  // namespace treadle::lang

// What an operator's definition works with: a graph in which the call's tensors are declared, for one variant.
//
// The definition may depend on nothing of the request that a later call could change: not on a free axis's extent.
#pragma once

#include "compiler/program.h"
#include "operators/placement.h"

namespace treadle::operators {

class Builder {
 public:
  Builder(const Request& request, std::span<const Placement> placements, const Limits& limits,
          const target::Target& target);

  ir::Expr extent(char axis) const;
  // Of a free axis, its limit in this variant.
  int64_t most(char axis) const { return extent(axis)->bounds.high; }
  // Whether it was given, and has elements.
  bool has(std::string_view parameter) const { return tensors_.contains(parameter); }
  // FP8 numbers are their codes here.
  ir::Tensor tensor(std::string_view parameter) const;
  // The same memory as another tensor, such as the halves of its bytes.
  ir::Tensor view_as(std::string_view parameter, ir::Type type, const ir::View& view);
  const ir::View& view(std::string_view parameter) const { return graph.tensors.at(tensor(parameter).name).view; }
  // A vector, a matrix or a stack of matrices of floats, as src/ops takes them.
  ops::Weight weight(std::string_view parameter) const;

  // Writes every element.
  void store(std::string_view output, const ir::Formula& formula);
  void store(std::string_view output, const ir::Tensor& value);
  void fill_outputs_with_zeros();

  compiler::FusedGraph finish() && { return std::move(fused_); }

 private:
  void declare(const Parameter& parameter, DLDataType type, const Placement& placement);
  ir::Expr number(const Number& number);

  compiler::FusedGraph fused_;
  std::map<char, ir::Expr> free_;
  std::map<std::string_view, ir::Tensor> tensors_;

 public:
  ir::Graph& graph = fused_.graph;
  const Request& request;
  const target::Target& target;
};

}  // namespace treadle::operators

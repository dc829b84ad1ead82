// Dataflow over tensors: definitions in program order, and the builder that operators use to write them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/definition.h"

namespace treadle::ir {

enum class Role : uint8_t {
  kTemporary,  // lives within one run of the graph
  kWorking,    // an input, an output, or state that the runtime knows by name
  kCache,      // its first dimension is pages, as many as the runtime allocates
  kWeight,
  kConstant,  // computed by the compiler
};

struct TensorInfo {
  Type type = Type::kF32;
  std::vector<int64_t> shape;
  Role role = Role::kTemporary;
  std::string storage;   // the allocation that holds it; the planes of a weight share one
  std::string contents;  // of a constant
  View view;             // of a caller's tensor
};

// A handle with which to read a tensor.
struct Tensor {
  std::string name;
  Type type = Type::kF32;
  std::vector<Expr> extents;

  Expr at(std::vector<Expr> indices) const { return load(name, type, std::move(indices)); }
  template <typename... Indices>
  Expr operator()(const Indices&... indices) const {
    return at({Expr(indices)...});
  }
  // The constant extent of the last dimension.
  int64_t width() const { return extents.back()->integer; }
};

using Axes = std::span<const Expr>;
using Formula = std::function<Expr(Axes)>;

// An extent may depend on the axes before it, as a sequence's length does.
struct Extent {
  Extent(int64_t fixed) : Extent(Expr(fixed)) {}
  Extent(const Expr& fixed) : of([fixed](Axes) { return fixed; }) {}
  explicit Extent(Formula formula) : of(std::move(formula)) {}
  Formula of;
};

class Graph {
 public:
  // The symbolic size `count` is from 1 to `max_count`. It is a language model's only one.
  Graph(std::string name, int64_t max_count);

  // A further number that comes with each run. Where its bounds allow one value, the result is that constant.
  Expr add_size(const std::string& name, Bounds bounds);
  // What its kernels are given: `count`, unless that is constant, and then the further sizes.
  std::vector<Expr> scalars() const;
  // A caller's tensor, or another view of one that `storage` already holds.
  Tensor declare_view(const std::string& name, Type type, const View& view, std::string storage = "");

  // Declaring a name again gives the same tensor. `storage` defaults to the name.
  Tensor declare(const std::string& name, Type type, std::vector<int64_t> shape, Role role, std::string storage = "");

  // result[i...] = formula(i...). `hint` starts the new tensor's name. An equal definition is made only once.
  Tensor compute(const std::string& hint, const std::vector<Extent>& extents, const Formula& formula,
                 Type type = Type::kF32);
  // result[i...] = `initial` (default: the identity) combined with formula(i..., k) for all k. The last extent is k's.
  Tensor reduce(const std::string& hint, Reducer reducer, const std::vector<Extent>& extents, const Formula& formula,
                const Expr& initial = {});

  // A temporary for scatter() to fill.
  Tensor allocate(const std::string& hint, const std::vector<Expr>& extents, Type type = Type::kF32);
  // Runs the assignments at every point. No two may write one element.
  void scatter(const std::string& hint, const std::vector<Extent>& extents,
               const std::function<std::vector<Assignment>(Axes)>& assignments);

  // Every tensor is declared and written before it is read, and every definition is well formed.
  void verify() const;

  std::string name;
  Expr count;
  // Operators may round the operands of products to this. With kF16, schedules can use matrix instructions.
  Type operand_type = Type::kF32;
  bool allows_fp8_operands = false;  // against FP8 weights
  // Against integer codes, an f32 operand may be rounded to this many bytes, for dot instructions. 0 keeps it whole.
  int operand_bytes = 1;
  std::map<std::string, TensorInfo> tensors;
  std::vector<Definition> definitions;

 private:
  Tensor define(const std::string& hint, Definition definition, Assignment assignment, Type type);

  std::vector<Expr> sizes_;
  std::map<std::vector<ExprId>, Tensor> defined_;
};

// A temporary's name without the number that makes it unique.
std::string hint_of(const std::string& name);

}  // namespace treadle::ir

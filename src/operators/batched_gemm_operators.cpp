// Many products at once: a batch of equal ones, or groups of rows that each have a matrix of their own.
#include <algorithm>

#include "operators/products.h"
#include "ops/long_product.h"

namespace treadle::operators {
namespace {

using ir::Axes;
using ir::Expr;
using ir::Tensor;

constexpr int64_t kLargestBatch = 256;

// No tensor has more, and with no more the tiles can be counted in 32 bits.
int64_t most_rows(const Request& request) {
  return std::clamp<int64_t>(INT32_MAX / std::max(request.extent('N'), request.extent('K')), 64, kMostOfFreeAxis);
}

std::vector<Limits> by_rows(const Request& request, const target::Target& target) {
  return {{{'B', kLargestBatch}, {'M', few_rows(target)}}, {{'B', kLargestBatch}, {'M', most_rows(request)}}};
}

std::vector<Limits> in_slices(const Request& /*request*/, const target::Target& /*target*/) {
  return {{{'B', kLargestBatch}}};
}

void store_batch(Builder& b, const ir::Formula& product) {
  b.store("out", [&](Axes i) { return finish_product(b, product(i), {i[0], i[2]}); });
}

void batched_gemm(Builder& b) {
  const Tensor product =
      b.graph.reduce("product", ir::Reducer::kSum, {b.extent('B'), b.extent('M'), b.extent('N'), b.extent('K')},
                     [&](Axes i) { return b.tensor("x")(i[0], i[1], i[3]) * b.tensor("weight")(i[0], i[2], i[3]); });
  store_batch(b, [&](Axes i) { return product(i[0], i[1], i[2]); });
}

void batch_of_nothing(Builder& b) {
  store_batch(b, [](Axes) { return Expr(0.0F); });
}

void gradient_of_batch(Builder& b) {
  const ops::LongProduct sum{.extents = {b.extent('B'), b.extent('N'), b.extent('K')},
                             .length = b.extent('M'),
                             .left = [&](Axes i) { return b.tensor("gradient")(i[0], i[3], i[1]); },
                             .right = [&](Axes i) { return b.tensor("x")(i[0], i[3], i[2]); }};
  b.store("out", ops::long_product(b.graph, "weights", sum, 1));
}

// The rows of each group, whatever the offsets hold. Those after the last offset are one group more.
class Groups {
 public:
  explicit Groups(const Builder& b) : b_(b), count_(b.request.extent('G')) {}

  Expr start(const Expr& group) const { return select(group < 1, 0, end(max(group - 1, 0))); }
  ir::Extent size() const {
    return ir::Extent([*this](Axes i) { return max(end(i[0]) - start(i[0]), 0); });
  }
  Expr matrix(const Expr& group) const { return min(group, count_ - 1); }
  Expr is_real(const Expr& group) const { return group < count_; }

 private:
  Expr end(const Expr& group) const {
    return select(is_real(group), min(max(b_.tensor("offsets")(matrix(group)), 0), b_.extent('M')), b_.extent('M'));
  }

  const Builder& b_;
  int64_t count_;
};

void store_groups(Builder& b, const ir::Formula& product) {
  const Groups groups(b);
  b.graph.scatter("out", {b.extent('G') + 1, groups.size(), b.extent('N')}, [&](Axes i) {
    const Expr value = select(groups.is_real(i[0]), finish_product(b, product(i), {groups.matrix(i[0]), i[2]}), 0);
    return std::vector<ir::Assignment>{{b.tensor("out").name, {groups.start(i[0]) + i[1], i[2]}, value}};
  });
}

void grouped_gemm(Builder& b) {
  const Groups groups(b);
  const Tensor product = b.graph.reduce(
      "product", ir::Reducer::kSum, {b.extent('G') + 1, groups.size(), b.extent('N'), b.extent('K')}, [&](Axes i) {
        return b.tensor("x")(groups.start(i[0]) + i[1], i[3]) * b.tensor("weight")(groups.matrix(i[0]), i[2], i[3]);
      });
  store_groups(b, [&](Axes i) { return product(i[0], i[1], i[2]); });
}

// Each row finds its own group.
void groups_of_nothing(Builder& b) {
  if (!b.has("bias")) return b.fill_outputs_with_zeros();
  const Tensor group = b.graph.reduce("group", ir::Reducer::kSum, {b.extent('M'), b.extent('G')},
                                      [&](Axes i) { return select(b.tensor("offsets")(i[1]) <= i[0], 1, 0); });
  b.store("out",
          [&](Axes i) { return select(group(i[0]) < b.extent('G'), finish_product(b, 0.0F, {group(i[0]), i[1]}), 0); });
}

void gradient_of_groups(Builder& b) {
  const Groups groups(b);
  const ops::LongProduct sum{.extents = {b.extent('G'), b.extent('N'), b.extent('K')},
                             .length = groups.size(),
                             .left = [&](Axes i) { return b.tensor("gradient")(groups.start(i[0]) + i[3], i[1]); },
                             .right = [&](Axes i) { return b.tensor("x")(groups.start(i[0]) + i[3], i[2]); }};
  b.store("out", ops::long_product(b.graph, "weights", sum, 1));
}

}  // namespace

std::vector<Operator> batched_gemm_operators() {
  const Parameter offsets{"offsets", "G", kIndices};
  return {{.name = "batched_gemm",
           .parameters = {{"x", "BMK", kFloats},
                          {"weight", "BNK", "=x"},
                          {"bias", "BN", kFloats, Use::kOptionalInput},
                          {"out", "BMN", "=x", Use::kOutput}},
           .options = {activation_option()},
           .free_axes = "MB",
           .define = batched_gemm,
           .variants = by_rows,
           .sliced_axis = 'B',
           .define_for_empty = batch_of_nothing},
          {.name = "batched_gemm_backward_weight",
           .parameters = {{"gradient", "BMN", kFloats},
                          {"x", "BMK", "=gradient"},
                          {"out", "BNK", "=gradient", Use::kOutput}},
           .free_axes = "MB",
           .define = gradient_of_batch,
           .variants = in_slices,
           .sliced_axis = 'B'},
          {.name = "grouped_gemm",
           .parameters = {{"x", "MK", kFloats},
                          {"weight", "GNK", "=x"},
                          offsets,
                          {"bias", "GN", kFloats, Use::kOptionalInput},
                          {"out", "MN", "=x", Use::kOutput}},
           .options = {activation_option()},
           .free_axes = "M",
           .define = grouped_gemm,
           .variants = by_rows,
           .define_for_empty = groups_of_nothing},
          {.name = "grouped_gemm_backward_weight",
           .parameters = {{"gradient", "MN", kFloats},
                          {"x", "MK", "=gradient"},
                          offsets,
                          {"out", "GNK", "=gradient", Use::kOutput}},
           .free_axes = "M",
           .define = gradient_of_groups}};
}

}  // namespace treadle::operators

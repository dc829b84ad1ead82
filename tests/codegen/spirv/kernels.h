// Short ways to write per-lane kernels that read "in" and write "out".
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ir/kernel.h"
#include "target/target.h"

namespace treadle::codegen {

inline constexpr int kWords = 4096;  // in each argument

inline ir::Kernel make_kernel(int threads, ir::Body body, std::vector<ir::Buffer> own = {}) {
  own.push_back({.name = "in", .type = ir::Type::kI32, .shape = {kWords}, .argument = 0});
  own.push_back({.name = "out", .type = ir::Type::kI32, .shape = {kWords}, .argument = 1, .written = true});
  return {.name = "example",
          .stage = ir::Stage::kPerLane,
          .buffers = std::move(own),
          .body = std::move(body),
          .groups = 1,
          .threads = threads};
}

inline ir::Buffer own_buffer(std::string name, ir::Scope scope, int words, ir::Type type = ir::Type::kI32) {
  return {.name = std::move(name), .type = type, .shape = {words}, .scope = scope};
}

inline ir::Expr thread_id(int threads) { return ir::variable(ir::kThreadId, {0, threads - 1}); }

inline ir::Expr word(std::string buffer, const ir::Expr& index, ir::Type type = ir::Type::kI32) {
  return ir::load(std::move(buffer), type, {index});
}

inline std::vector<ir::Expr> wide(const std::string& buffer, const ir::Expr& index, int width,
                                  ir::Type type = ir::Type::kI32) {
  std::vector<ir::Expr> elements;
  for (int i = 0; i < width; ++i) {
    elements.push_back(ir::make({.op = ir::Op::kLoad,
                                 .type = type,
                                 .stored = type,
                                 .width = width,
                                 .integer = i,
                                 .name = buffer,
                                 .args = {index}}));
  }
  return elements;
}

inline ir::Expr lane_reduce(ir::Reducer reducer, const ir::Expr& value, int width, int stride) {
  return ir::make({.op = ir::Op::kLaneReduce,
                   .type = value->type,
                   .reducer = reducer,
                   .width = width,
                   .integer = stride,
                   .args = {value}});
}

inline ir::Expr tile(const ir::MatrixInstruction& instruction, int operand, std::vector<ir::Expr> args) {
  return ir::make({.op = ir::Op::kTile, .integer = operand, .name = instruction.name, .args = std::move(args)});
}

inline ir::Statement store(std::string buffer, const ir::Expr& index, std::vector<ir::Expr> values) {
  const ir::Type type = values[0]->type;
  return {ir::Store{std::move(buffer), type, index, std::move(values)}};
}

inline ir::Statement store_narrow(std::string buffer, ir::Type type, const ir::Expr& index, const ir::Expr& bits) {
  return {ir::Store{std::move(buffer), type, index, {bits}}};
}

inline ir::Statement with_body(ir::Loop loop, ir::Body body) {
  loop.body = std::move(body);
  return {std::move(loop)};
}

// Where f16 operands of a matrix product lie.
struct Operand {
  std::string buffer;
  int first_word = 0;
  int row_stride = 1;
  int k_stride = 1;
};

// "in" is copied to "staged". Then each of two subgroups takes 2 x 2 tiles of 1 + a * b, in two steps along k. Its
// sums go through "sums" to "out", tile after tile. So a has 4 m rows, and b has 2 n.
inline ir::Kernel product_kernel(const ir::MatrixInstruction& row, const Operand& a, const Operand& b) {
  const int threads = 2 * row.lanes;
  const ir::Expr subgroup = thread_id(threads) / row.lanes;
  const auto copy = [&](const std::string& name, const std::string& from, const std::string& to, int64_t words) {
    const ir::Loop loop = ir::make_loop(name, words / 4 / threads);
    const ir::Expr at = (loop.variable * threads + thread_id(threads)) * 4;
    return with_body(loop, {store(to, at, wide(from, at, 4))});
  };
  const ir::Loop step = ir::make_loop("step", 2);
  const auto operand = [&](int which, const Operand& from, const ir::Expr& first_row) {
    const ir::Expr halves = first_row * from.row_stride + step.variable * row.k * from.k_stride;
    return tile(row, which, {word(from.buffer, halves / 2 + from.first_word), from.row_stride, from.k_stride});
  };
  ir::Body body = {copy("staging", "in", "staged", kWords), {ir::Barrier{}}};
  ir::Body turn;
  ir::Body end;
  for (int i = 0; i < 4; ++i) {
    const ir::Expr sums = word("tiles", i, ir::Type::kTile);
    const std::vector<ir::Expr> args = {operand(0, a, (subgroup * 2 + i / 2) * row.m), operand(1, b, i % 2 * row.n),
                                        sums};
    body.push_back(store("tiles", i, {tile(row, 2, {1.0F})}));
    turn.push_back(store("tiles", i, {ir::make({.op = ir::Op::kMatrix, .name = row.name, .args = args})}));
    end.push_back(store("sums", (subgroup * 4 + i) * row.m * row.n, {sums}));
  }
  body.push_back(with_body(step, turn));
  body.insert(body.end(), end.begin(), end.end());
  body.insert(body.end(), {{ir::Barrier{}}, copy("leaving", "sums", "out", 8 * row.m * row.n)});
  ir::Kernel kernel = make_kernel(threads, body,
                                  {own_buffer("staged", ir::Scope::kShared, kWords),
                                   own_buffer("sums", ir::Scope::kShared, kWords / 2, ir::Type::kF32),
                                   own_buffer("tiles", ir::Scope::kRegister, 4, ir::Type::kTile)});
  kernel.instructions = {row};
  kernel.subgroup_size = row.lanes;
  return kernel;
}

inline target::Target vulkan_target(std::set<std::string> features = {}) {
  return {.name = "vulkan", .backend = target::Backend::kVulkan, .features = std::move(features)};
}

}  // namespace treadle::codegen

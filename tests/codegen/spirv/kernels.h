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

inline target::Target vulkan_target(std::set<std::string> features = {}) {
  return {.name = "vulkan", .backend = target::Backend::kVulkan, .features = std::move(features)};
}

}  // namespace treadle::codegen

// Short ways to write and run small kernels.
#pragma once

#include <span>
#include <vector>

#include "ir/interpreter.h"
#include "ir/kernel.h"

namespace treadle::ir {

inline Buffer input(std::string name, int argument, std::vector<int64_t> shape, Type type = Type::kF32) {
  return {.name = std::move(name), .type = type, .shape = std::move(shape), .argument = argument};
}

inline Buffer output(std::string name, int argument, std::vector<int64_t> shape, Type type = Type::kF32) {
  return {.name = std::move(name), .type = type, .shape = std::move(shape), .argument = argument, .written = true};
}

inline Expr counter(std::string name, int64_t extent) { return variable(std::move(name), {0, extent - 1}); }
inline Expr at(std::string buffer, std::vector<Expr> indices) {
  return load(std::move(buffer), Type::kF32, std::move(indices));
}

// Runs over all of the variable's bounds, unless `options` has an extent.
inline Statement loop(const Expr& variable, Body body, Loop options = {}) {
  options.variable = variable;
  if (!options.extent) options.extent = variable->bounds.high + 1;
  options.body = std::move(body);
  return {std::move(options)};
}

// A block named after the buffer that it writes.
inline Statement block(const Assignment& assignment, const Expr& guard = boolean(true)) {
  return {Block{assignment.buffer, guard, {assignment}}};
}

inline Statement store(std::string buffer, const Expr& index, const Expr& value) {
  return {Store{std::move(buffer), value->type, index, {value}}};
}

inline Statement when(const Expr& condition, Body body) { return {When{condition, std::move(body)}}; }

template <typename... Vectors>
void run(const Kernel& kernel, const std::vector<int32_t>& scalars, Vectors&... vectors) {
  const std::vector<std::span<std::byte>> arguments = {std::as_writable_bytes(std::span(vectors))...};
  interpret(kernel, arguments, scalars);
}

}  // namespace treadle::ir

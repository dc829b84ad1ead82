// Writing small per-lane kernels, and loading them on a device.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "codegen/llvm/emit_cpu.h"
#include "codegen/llvm/emit_gpu.h"
#include "codegen/spirv/emit_spirv.h"
#include "ir/kernel.h"
#include "runtime/drivers/driver.h"
#include "target/target.h"

namespace treadle::test {

inline ir::Buffer input(std::string name, ir::Type type, int64_t count) {
  return {.name = std::move(name), .type = type, .shape = {count}};
}

inline ir::Buffer output(std::string name, ir::Type type, int64_t count) {
  return {.name = std::move(name), .type = type, .shape = {count}, .written = true};
}

inline ir::Buffer local(std::string name, ir::Type type, int64_t count, ir::Scope scope = ir::Scope::kRegister) {
  return {.name = std::move(name), .type = type, .shape = {count}, .scope = scope};
}

// Each global buffer becomes an argument, in order.
inline ir::Kernel lane_kernel(std::vector<ir::Buffer> buffers, ir::Body body, int groups = 1) {
  int arguments = 0;
  for (ir::Buffer& buffer : buffers) {
    if (buffer.scope == ir::Scope::kGlobal) buffer.argument = arguments++;
  }
  return {.name = "probe",
          .stage = ir::Stage::kPerLane,
          .buffers = std::move(buffers),
          .body = std::move(body),
          .groups = groups};
}

inline ir::Expr group_id(int groups) { return ir::variable(ir::kGroupId, {0, groups - 1}); }
inline ir::Expr thread_id(int threads) { return ir::variable(ir::kThreadId, {0, threads - 1}); }

inline ir::Expr word_at(std::string buffer, const ir::Expr& index) {
  return ir::load(std::move(buffer), ir::Type::kI32, {index});
}
inline ir::Expr float_at(std::string buffer, const ir::Expr& index) {
  return ir::load(std::move(buffer), ir::Type::kF32, {index});
}

inline ir::Statement store(std::string buffer, const ir::Expr& index, const ir::Expr& value) {
  return {ir::Store{std::move(buffer), value->type, index, {value}}};
}

inline ir::Statement when(const ir::Expr& condition, ir::Body body) { return {ir::When{condition, std::move(body)}}; }

using BodyOf = std::function<ir::Body(const ir::Expr& variable)>;

inline ir::Statement serial_loop(std::string name, const ir::Expr& extent, const BodyOf& body) {
  ir::Loop loop = ir::make_loop(std::move(name), extent);
  loop.body = body(loop.variable);
  return {std::move(loop)};
}

inline ir::Statement vector_loop(int lanes, const BodyOf& body) {
  ir::Statement statement = serial_loop("lane", lanes, body);
  statement.as<ir::Loop>()->kind = ir::LoopKind::kVector;
  return statement;
}

inline ir::Expr lane_reduce(ir::Reducer reducer, const ir::Expr& value, int width, int stride = 1) {
  return ir::make(ir::Node{.op = ir::Op::kLaneReduce,
                           .type = value->type,
                           .reducer = reducer,
                           .width = width,
                           .integer = stride,
                           .args = {value}});
}

inline std::string module_code(const ir::Kernel& kernel, const target::Target& target) {
  switch (target.backend) {
    case target::Backend::kVulkan: return codegen::emit_spirv(kernel, target);
    case target::Backend::kAmd: return codegen::link_code_object(std::array{codegen::emit_amd_object(kernel, target)});
    case target::Backend::kNvidia: return codegen::gpu_assembly(kernel, target);
    default: return codegen::link_cpu_module(std::array{codegen::emit_cpu_object(kernel, target)});
  }
}

inline runtime::KernelInfo info_of(const ir::Kernel& kernel) {
  return {.entry = kernel.name,
          .buffer_count = kernel.argument_count(),
          .scalar_count = static_cast<int>(kernel.scalars.size()),
          .threads = kernel.threads,
          .subgroup_size = kernel.subgroup_size,
          .shared_bytes = static_cast<int>(codegen::cpu_scratch_bytes(kernel))};
}

struct LoadedKernel {
  LoadedKernel(runtime::Device& device, const ir::Kernel& source, const target::Target& target)
      : module(device.load(module_code(source, target))), kernel(module->kernel(info_of(source))) {}

  std::unique_ptr<runtime::Module> module;
  std::unique_ptr<runtime::Kernel> kernel;
};

// Why the driver has no device; empty if it has one.
inline std::string why_absent(const std::string& driver) {
  for (const runtime::DriverReport& report : runtime::list_devices()) {
    if (report.driver != driver || !report.devices.empty()) continue;
    return "no " + driver + " device" + (report.problems.empty() ? "" : ": " + report.problems.front());
  }
  return "";
}

}  // namespace treadle::test

#include "codegen/spirv/builder.h"

#include <algorithm>

namespace treadle::codegen::spirv {
namespace {

constexpr uint32_t kVersion = 0x00010600;

void extend(Words& words, const Words& more) { words.insert(words.end(), more.begin(), more.end()); }

void append(Words& section, spv::Op op, std::initializer_list<uint32_t> first, const Words& rest = {}) {
  section.push_back(static_cast<uint32_t>(1 + first.size() + rest.size()) << spv::WordCountShift | op);
  section.insert(section.end(), first);
  extend(section, rest);
}

// With at least one zero byte at the end.
Words string_literal(std::string_view text) {
  Words words(text.size() / sizeof(uint32_t) + 1);
  std::ranges::copy(text, reinterpret_cast<char*>(words.data()));
  return words;
}

}  // namespace

void Builder::allow_matrices() {
  capabilities_.insert({spv::CapabilityCooperativeMatrixKHR, spv::CapabilityVulkanMemoryModel,
                        spv::CapabilityVulkanMemoryModelDeviceScope});
}

void Builder::decorate(Id target, spv::Decoration decoration, const Words& values) {
  append(decorations_, spv::OpDecorate, {target, decoration}, values);
}

void Builder::decorate_member(Id structure, uint32_t member, spv::Decoration decoration, const Words& values) {
  append(decorations_, spv::OpMemberDecorate, {structure, member, decoration}, values);
}

Id Builder::declare_type(spv::Op op, const Words& operands) {
  const Id id = new_id();
  append(declarations_, op, {id}, operands);
  return id;
}

Id Builder::declare_constant(spv::Op op, Id type, const Words& operands) {
  const Id id = new_id();
  append(declarations_, op, {type, id}, operands);
  return id;
}

Id Builder::declare_variable(Id pointer_type, spv::StorageClass storage) {
  const Id id = new_id();
  const bool in_function = storage == spv::StorageClassFunction;
  append(in_function ? function_variables_ : declarations_, spv::OpVariable, {pointer_type, id, storage});
  if (!in_function) interface_.push_back(id);
  return id;
}

Id Builder::emit(spv::Op op, Id type, const Words& operands) {
  const Id id = new_id();
  emit_as(id, op, type, operands);
  return id;
}

void Builder::emit_as(Id result, spv::Op op, Id type, const Words& operands) {
  append(body_, op, {type, result}, operands);
  ++instruction_count_;
}

Id Builder::emit_glsl(GLSLstd450 function, Id type, const Words& operands) {
  Words all = {glsl_, function};
  extend(all, operands);
  return emit(spv::OpExtInst, type, all);
}

void Builder::emit_effect(spv::Op op, const Words& operands) {
  append(body_, op, {}, operands);
  ++instruction_count_;
}

Id Builder::emit_at_entry(spv::Op op, Id type, const Words& operands) {
  const Id id = new_id();
  append(entry_, op, {type, id}, operands);
  return id;
}

void Builder::start_block(Id label) {
  append(body_, spv::OpLabel, {label});
  current_block_ = label;
}

Words Builder::finish(std::string_view entry_name, int threads) {
  const Id nothing = declare_type(spv::OpTypeVoid, {});
  const Id signature = declare_type(spv::OpTypeFunction, {nothing});
  const Id function = new_id();

  Words module = {spv::MagicNumber, kVersion, /*generator=*/0, /*bound=*/next_id_, /*schema=*/0};
  for (const spv::Capability capability : capabilities_) append(module, spv::OpCapability, {capability});
  if (has(spv::CapabilityCooperativeMatrixKHR)) {
    append(module, spv::OpExtension, {}, string_literal("SPV_KHR_cooperative_matrix"));
  }
  append(module, spv::OpExtInstImport, {glsl_}, string_literal("GLSL.std.450"));
  const spv::MemoryModel model =
      has(spv::CapabilityVulkanMemoryModel) ? spv::MemoryModelVulkan : spv::MemoryModelGLSL450;
  append(module, spv::OpMemoryModel, {spv::AddressingModelPhysicalStorageBuffer64, model});
  Words name_and_interface = string_literal(entry_name);
  extend(name_and_interface, interface_);
  append(module, spv::OpEntryPoint, {spv::ExecutionModelGLCompute, function}, name_and_interface);
  append(module, spv::OpExecutionMode, {function, spv::ExecutionModeLocalSize, static_cast<uint32_t>(threads), 1, 1});
  // Without this a driver may assume that no f32 is infinite.
  append(module, spv::OpExecutionMode, {function, spv::ExecutionModeSignedZeroInfNanPreserve, 32});
  if (has(spv::CapabilityRoundingModeRTE)) {
    append(module, spv::OpExecutionMode, {function, spv::ExecutionModeRoundingModeRTE, 16});
    append(module, spv::OpExecutionMode, {function, spv::ExecutionModeSignedZeroInfNanPreserve, 16});
  }
  extend(module, decorations_);
  extend(module, declarations_);

  append(module, spv::OpFunction, {nothing, function, spv::FunctionControlMaskNone, signature});
  append(module, spv::OpLabel, {entry_block_});
  extend(module, function_variables_);
  extend(module, entry_);
  extend(module, body_);
  append(module, spv::OpReturn, {});
  append(module, spv::OpFunctionEnd, {});
  return module;
}

}  // namespace treadle::codegen::spirv

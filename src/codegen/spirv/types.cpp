#include "codegen/spirv/types.h"

#include <array>
#include <bit>

#include "support/error.h"

namespace treadle::codegen::spirv {

Id Types::half() {
  builder_.require(spv::CapabilityFloat16);
  builder_.require(spv::CapabilityRoundingModeRTE);
  return type(spv::OpTypeFloat, {16});
}

Id Types::tile(const ir::MatrixInstruction& instruction, int64_t operand) {
  if (!instruction.name.starts_with("cooperative") || instruction.element != ir::Element::kF16) {
    fail("Vulkan has no instruction ", instruction.name, "; schedule it with a cooperative matrix of f16");
  }
  const std::array uses = {spv::CooperativeMatrixUseMatrixAKHR, spv::CooperativeMatrixUseMatrixBKHR,
                           spv::CooperativeMatrixUseMatrixAccumulatorKHR};
  // To SPIR-V, b is [k, n].
  const int64_t rows = operand == 1 ? instruction.k : instruction.m;
  const int64_t columns = operand == 0 ? instruction.k : instruction.n;
  return type(spv::OpTypeCooperativeMatrixKHR,
              {operand == 2 ? real() : half(), integer_constant(spv::ScopeSubgroup), integer_constant(rows),
               integer_constant(columns), integer_constant(uses.at(operand))});
}

Id Types::of(ir::Type value_type) {
  if (value_type == ir::Type::kBool) return boolean();
  return value_type == ir::Type::kF32 ? real() : integer();
}

Types::ArrayView Types::array_view(Id element, uint32_t element_bytes, bool read_only) {
  const auto [found, is_new] = views_.try_emplace({element, read_only});
  if (!is_new) return found->second;

  const Id array = builder_.declare_type(spv::OpTypeRuntimeArray, {element});
  builder_.decorate(array, spv::DecorationArrayStride, {element_bytes});
  const Id block = builder_.declare_type(spv::OpTypeStruct, {array});
  builder_.decorate(block, spv::DecorationBlock);
  builder_.decorate_member(block, 0, spv::DecorationOffset, {0});
  if (read_only) {
    // Lets a driver move loads past stores, and use its scalar or read-only cache.
    builder_.decorate_member(block, 0, spv::DecorationNonWritable);
    builder_.decorate_member(block, 0, spv::DecorationRestrict);
  }
  constexpr spv::StorageClass kStorage = spv::StorageClassPhysicalStorageBuffer;
  const Id element_pointer = pointer(kStorage, element);
  if (!views_.contains({element, !read_only})) {
    builder_.decorate(element_pointer, spv::DecorationArrayStride, {element_bytes});
  }
  return found->second = {pointer(kStorage, block), element_pointer};
}

Id Types::real_constant(float value) { return constant(spv::OpConstant, real(), {std::bit_cast<uint32_t>(value)}); }

Id Types::type(spv::Op op, Words operands) {
  const auto [found, is_new] = declared_.try_emplace({op, std::move(operands)});
  if (is_new) found->second = builder_.declare_type(op, found->first.second);
  return found->second;
}

Id Types::constant(spv::Op op, Id of_type, const Words& operands) {
  Words key = operands;
  key.push_back(of_type);
  const auto [found, is_new] = declared_.try_emplace({op, std::move(key)});
  if (is_new) found->second = builder_.declare_constant(op, of_type, operands);
  return found->second;
}

}  // namespace treadle::codegen::spirv

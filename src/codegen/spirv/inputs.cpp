#include "codegen/spirv/inputs.h"

#include <bit>

#include "support/error.h"

namespace treadle::codegen::spirv {
namespace {

// The addresses, the scalars, and the first group.
std::vector<Id> read_push_constants(const ir::Kernel& kernel, size_t most_bytes, Builder& builder, Types& types) {
  const size_t address_count = kernel.argument_count();
  const size_t word_count = kernel.scalars.size() + 1;
  if (const size_t bytes = 8 * address_count + 4 * word_count; bytes > most_bytes) {
    fail("its ", address_count, " arguments and ", kernel.scalars.size(), " scalars need ", bytes,
         " bytes of push constants, but the target has only ", most_bytes, "; fuse less into it");
  }
  Words members(address_count, types.vector(types.integer(), 2));
  members.insert(members.end(), word_count, types.integer());
  const Id block = builder.declare_type(spv::OpTypeStruct, members);
  builder.decorate(block, spv::DecorationBlock);
  constexpr spv::StorageClass kStorage = spv::StorageClassPushConstant;
  const Id variable = builder.declare_variable(types.pointer(kStorage, block), kStorage);

  std::vector<Id> values;
  uint32_t offset = 0;
  for (uint32_t member = 0; member < members.size(); ++member) {
    builder.decorate_member(block, member, spv::DecorationOffset, {offset});
    offset += member < address_count ? 8 : 4;
    const Id pointer = builder.emit_at_entry(spv::OpAccessChain, types.pointer(kStorage, members[member]),
                                             {variable, types.integer_constant(member)});
    values.push_back(builder.emit_at_entry(spv::OpLoad, members[member], {pointer}));
  }
  return values;
}

Id read_built_in(spv::BuiltIn built_in, Id type, Builder& builder, Types& types) {
  const Id variable = builder.declare_variable(types.pointer(spv::StorageClassInput, type), spv::StorageClassInput);
  builder.decorate(variable, spv::DecorationBuiltIn, {built_in});
  return builder.emit(spv::OpLoad, type, {variable});
}

void read_thread(const ir::Kernel& kernel, Builder& builder, Types& types, Inputs& inputs) {
  const auto read = [&](const char* name, spv::BuiltIn built_in, uint32_t count) {
    const Id value = read_built_in(built_in, types.integer(), builder, types);
    // The mask changes nothing, but tells the driver the range.
    const Id mask = types.integer_constant(std::bit_ceil(count) - 1);
    inputs.variables[name] = builder.emit(spv::OpBitwiseAnd, types.integer(), {value, mask});
    return ir::variable(name, {0, count - 1});
  };
  const int size = kernel.subgroup_size;
  if (size == 0) {
    inputs.thread = read("thread in group", spv::BuiltInLocalInvocationIndex, kernel.threads);
    return;
  }
  if (kernel.threads % size != 0) {
    fail("its ", kernel.threads, " threads do not fill subgroups of ", size, "; pad the group");
  }
  // Vulkan does not say which values of LocalInvocationIndex share a subgroup.
  builder.require(spv::CapabilityGroupNonUniform);
  const ir::Expr subgroup = read("subgroup in group", spv::BuiltInSubgroupId, kernel.threads / size);
  inputs.thread = subgroup * size + read("thread in subgroup", spv::BuiltInSubgroupLocalInvocationId, size);
}

}  // namespace

Inputs read_inputs(const ir::Kernel& kernel, size_t push_constant_bytes, Builder& builder, Types& types) {
  const std::vector<Id> constants = read_push_constants(kernel, push_constant_bytes, builder, types);
  auto next = constants.begin() + kernel.argument_count();
  Inputs inputs{.addresses = {constants.begin(), next}};
  for (const ir::Expr& scalar : kernel.scalars) inputs.variables[scalar->name] = *next++;

  const Id word = types.integer();
  const Id groups = read_built_in(spv::BuiltInWorkgroupId, types.vector(word, 3), builder, types);
  const Id in_dispatch = builder.emit(spv::OpCompositeExtract, word, {groups, 0});
  inputs.variables[ir::kGroupId] = builder.emit(spv::OpIAdd, word, {in_dispatch, *next});
  read_thread(kernel, builder, types, inputs);
  return inputs;
}

}  // namespace treadle::codegen::spirv

// Assembles a SPIR-V module that has one compute entry point. It knows the format, and nothing of the IR.
#pragma once

#include <spirv/unified1/GLSL.std.450.h>

#include <cstddef>
#include <cstdint>
#include <set>
#include <spirv/unified1/spirv.hpp>
#include <string_view>
#include <vector>

namespace treadle::codegen::spirv {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

class Builder {
 public:
  Id new_id() { return next_id_++; }

  void require(spv::Capability capability) { capabilities_.insert(capability); }
  bool has(spv::Capability capability) const { return capabilities_.contains(capability); }
  // Cooperative matrices, and with them Vulkan's memory model. Comes before any access to memory.
  void allow_matrices();
  void decorate(Id target, spv::Decoration decoration, const Words& values = {});
  void decorate_member(Id structure, uint32_t member, spv::Decoration decoration, const Words& values = {});

  Id declare_type(spv::Op op, const Words& operands);
  Id declare_constant(spv::Op op, Id type, const Words& operands);
  Id declare_variable(Id pointer_type, spv::StorageClass storage);

  // These add to the current block.
  Id emit(spv::Op op, Id type, const Words& operands);
  void emit_as(Id result, spv::Op op, Id type, const Words& operands);
  Id emit_glsl(GLSLstd450 function, Id type, const Words& operands);
  void emit_effect(spv::Op op, const Words& operands);
  // For a value that every block may use. Its operands must be such values too.
  Id emit_at_entry(spv::Op op, Id type, const Words& operands);

  void start_block(Id label);
  Id current_block() const { return current_block_; }

  // To decide an operand after emitting what follows it.
  size_t instruction_count() const { return instruction_count_; }
  size_t last_word() const { return body_.size() - 1; }
  void set_word(size_t position, uint32_t value) { body_[position] = value; }

  // Ends the current block with a return.
  Words finish(std::string_view entry_name, int threads);

 private:
  Id next_id_ = 1;
  Id glsl_ = new_id();
  Id entry_block_ = new_id();
  Id current_block_ = entry_block_;
  size_t instruction_count_ = 0;

  std::set<spv::Capability> capabilities_ = {spv::CapabilityShader, spv::CapabilityPhysicalStorageBufferAddresses,
                                             spv::CapabilitySignedZeroInfNanPreserve};
  Words interface_;  // the ids of the module's variables
  Words decorations_;
  Words declarations_;
  Words function_variables_;
  Words entry_;
  Words body_;
};

}  // namespace treadle::codegen::spirv

// Loads and stores of a kernel's buffers, for one lane or a vector of them.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "codegen/llvm/instruction_set.h"
#include "ir/kernel.h"

namespace treadle::codegen::llvm_ir {

std::set<int> written_arguments(const ir::Kernel& kernel);

// Element `uniform` + `constant` + `varying` of a buffer, seen as an array of `type`. Accesses that differ only in
// `constant` share an address register.
struct Access {
  std::string buffer;
  ir::Type type = ir::Type::kF32;
  Value uniform = nullptr;   // an i64, or null
  uint64_t uniform_key = 0;  // equal for equal `uniform`s
  int64_t constant = 0;
  Value varying = nullptr;  // a vector of i32, or null
  Value mask = nullptr;     // the lanes that take part, of which there is at least one; null for all
};

class Memory {
 public:
  // Makes room for the register buffers in the current block, which must be its function's first.
  Memory(Builder& builder, InstructionSet& instructions, const ir::Kernel& kernel);

  // Says where a global or shared buffer starts.
  void place(const std::string& buffer, Value address);

  // Values are i32 or f32: a load widens and a store narrows. Lanes that the mask leaves out touch no memory.
  Value load(const Access& access);
  void store(Access access, Value value);

 private:
  struct Home {
    const ir::Buffer* buffer = nullptr;
    Value address = nullptr;
    bool is_constant = false;  // while the kernel runs
  };
  // The elements that an access with lanes touches, if they lie at known distances from each other.
  using Offsets = std::vector<int>;

  Type element_type(ir::Type type) const;
  Value widen(Value stored, ir::Type type);
  Value narrow(Value value, ir::Type type);

  Value address_of(const Access& access, int64_t offset);
  bool has_fixed_registers(const Access& access, const Offsets& offsets) const;
  bool is_inside(const Access& access, int64_t offset) const;
  void prefetch(const Access& access, int64_t offset, int count);

  Value load_run(const Access& access, int64_t offset, int count);
  Value load_lanes(const Access& access);
  Value load_registers(const Access& access, const Offsets& offsets);
  Value load_and_repeat(const Access& access, const Offsets& offsets);
  Value load_and_shuffle(const Access& access, Offsets offsets);
  void store_lanes(const Access& access, Value value);
  void store_each(const Access& access, const Offsets& offsets, Value value);
  Value lane_addresses(const Access& access);
  Value mask_of(const Access& access);

  Builder& build_;
  InstructionSet& instructions_;
  std::unordered_map<std::string, Home> homes_;
  // Block, buffer, uniform part of the address, and line.
  std::set<std::tuple<LLVMBasicBlockRef, const ir::Buffer*, uint64_t, int64_t>> prefetched_;
};

}  // namespace treadle::codegen::llvm_ir

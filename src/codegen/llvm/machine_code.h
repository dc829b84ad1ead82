// From an LLVM module to machine code.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/llvm/builder.h"

namespace treadle::codegen::llvm_ir {

// A processor, in LLVM's terms.
struct Machine {
  std::string triple;
  std::string processor;
  std::string features;
  std::map<std::string, std::string> attributes;  // for every function
  std::vector<std::string> options;               // of those in kDefaultOptions, the ones that differ
};

enum class CodeForm : uint8_t { kObject, kAssembly };

// Optimises the module in place. Different modules may be compiled at once.
std::string compile(Builder& builder, const Machine& machine, CodeForm form);

// For lld, which resets LLVM's process-wide options: runs `action` while nothing compiles.
void with_llvm_to_itself(const std::function<void()>& action);

}  // namespace treadle::codegen::llvm_ir

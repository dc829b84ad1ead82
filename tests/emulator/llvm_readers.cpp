#include "emulator/llvm_readers.h"

#include <llvm-c/Disassembler.h>
#include <llvm/BinaryFormat/MsgPackDocument.h>

#include <cstring>
#include <memory>

#include "emulator/bits.h"
#include "support/error.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" void LLVMInitializeAMDGPUTargetInfo();
extern "C" void LLVMInitializeAMDGPUTargetMC();
extern "C" void LLVMInitializeAMDGPUDisassembler();
// NOLINTEND(readability-identifier-naming)

namespace treadle::emulator {
namespace {

using llvm::msgpack::DocNode;
using llvm::msgpack::Type;

DocNode* find(DocNode& map, const char* key, Type type) {
  if (!map.isMap()) return nullptr;
  const auto entry = map.getMap().find(key);
  return entry != map.getMap().end() && entry->second.getKind() == type ? &entry->second : nullptr;
}

DocNode& require(DocNode& map, const char* key, Type type) {
  DocNode* node = find(map, key, type);
  if (node == nullptr) fail("the code object's metadata lacks ", key);
  return *node;
}

std::string text(DocNode& map, const char* key) { return require(map, key, Type::String).getString().str(); }
uint64_t number(DocNode& map, const char* key) { return require(map, key, Type::UInt).getUInt(); }

KernelMetadata read_kernel(DocNode& node) {
  KernelMetadata kernel{.name = text(node, ".name"),
                        .symbol = text(node, ".symbol"),
                        .argument_bytes = number(node, ".kernarg_segment_size"),
                        .lds_bytes = number(node, ".group_segment_fixed_size"),
                        .lanes = number(node, ".wavefront_size"),
                        .most_threads = number(node, ".max_flat_workgroup_size")};
  if (DocNode* arguments = find(node, ".args", Type::Array)) {
    for (DocNode& argument : arguments->getArray()) {
      kernel.arguments.push_back(
          {text(argument, ".value_kind"), number(argument, ".offset"), number(argument, ".size")});
    }
  }
  if (DocNode* sizes = find(node, ".reqd_workgroup_size", Type::Array)) {
    for (DocNode& size : sizes->getArray()) kernel.required_threads.push_back(size.getUInt());
  }
  return kernel;
}

}  // namespace

std::vector<AssemblyLine> disassemble(std::string_view code, uint64_t address, const Processor& processor) {
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUDisassembler();
  // From gfx11 on the hardware addresses halves of registers, whether or not the compiler meant to.
  const std::string features =
      cat("+wavefrontsize", processor.lanes(), processor.generation >= 11 ? ",+real-true16" : "");
  const std::unique_ptr<void, decltype(&LLVMDisasmDispose)> disassembler(
      LLVMCreateDisasmCPUFeatures("amdgcn-amd-amdhsa", cat(processor.name).c_str(), features.c_str(), nullptr, 0,
                                  nullptr, nullptr),
      LLVMDisasmDispose);
  if (!disassembler) fail("LLVM has no disassembler for ", processor.name);

  std::vector<uint8_t> bytes(code.begin(), code.end());
  std::vector<AssemblyLine> lines;
  for (size_t at = 0; at + 4 <= bytes.size(); at += lines.back().size) {
    char printed[512];
    const size_t size =
        LLVMDisasmInstruction(disassembler.get(), &bytes[at], bytes.size() - at, address + at, printed, sizeof printed);
    if (size == 0) {
      uint32_t word = 0;
      std::memcpy(&word, &bytes[at], 4);
      lines.push_back({address + at, 4, ".long " + hex(word)});
    } else {
      lines.push_back({address + at, size, llvm::StringRef(printed).trim().str()});
    }
  }
  return lines;
}

Metadata read_metadata(std::string_view note) {
  llvm::msgpack::Document document;
  if (!document.readFromBlob(note, false)) fail("the code object's metadata is not MessagePack");
  Metadata metadata{.target = text(document.getRoot(), "amdhsa.target")};
  for (DocNode& kernel : require(document.getRoot(), "amdhsa.kernels", Type::Array).getArray()) {
    metadata.kernels.push_back(read_kernel(kernel));
  }
  return metadata;
}

}  // namespace treadle::emulator

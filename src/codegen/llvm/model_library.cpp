#include "codegen/llvm/model_library.h"

#include <elf.h>

#include <cstring>
#include <map>
#include <vector>

#include "codegen/llvm/aarch64.h"
#include "codegen/llvm/link.h"
#include "codegen/llvm/x86.h"
#include "runtime/linked_code.h"
#include "support/checksum.h"
#include "support/error.h"

namespace treadle::codegen {
namespace {

using llvm_ir::Builder;
using llvm_ir::Value;

// Arm's code finds its constants by 4 KiB page, so the image must keep its place within one.
constexpr unsigned kImageAlignment = 4096;

template <typename T>
T read_at(const std::string& module, uint64_t offset) {
  T value{};
  if (offset + sizeof value > module.size()) fail("a module is cut short, which is a bug in Treadle");
  std::memcpy(&value, module.data() + offset, sizeof value);
  return value;
}

// A module's code and constants, as a loader would lay them out.
struct Image {
  std::string bytes;
  std::map<std::string, uint64_t> kernels;  // their offsets
};

Image image_of(const std::string& module) {
  const auto header = read_at<Elf64_Ehdr>(module, 0);
  const auto section_at = [&](size_t i) {
    return read_at<Elf64_Shdr>(module, header.e_shoff + i * header.e_shentsize);
  };
  Image image;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr section = section_at(i);
    if (section.sh_type == SHT_RELA) fail("a module needs relocation, which is a bug in Treadle");
    if (section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0) {
      image.bytes.resize(std::max(image.bytes.size(), section.sh_addr + section.sh_size));
      image.bytes.replace(section.sh_addr, section.sh_size, module, section.sh_offset, section.sh_size);
    }
    if (section.sh_type != SHT_DYNSYM) continue;
    for (uint64_t at = 0; at < section.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = read_at<Elf64_Sym>(module, section.sh_offset + at);
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      image.kernels[&module.at(section_at(section.sh_link).sh_offset + symbol.st_name)] = symbol.st_value;
    }
  }
  return image;
}

Value bytes_of(Builder& build, const std::string& bytes) {
  return LLVMConstStringInContext2(build.context(), bytes.data(), bytes.size(), 0);
}

Value record_of(Builder& build, std::vector<Value> fields) {
  return LLVMConstStructInContext(build.context(), fields.data(), fields.size(), 0);
}

Value address_of(Builder& build, Value constant) {
  Value global = LLVMAddGlobal(build.module(), LLVMTypeOf(constant), "");
  LLVMSetInitializer(global, constant);
  LLVMSetGlobalConstant(global, 1);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  return global;
}

// A number, then the length and the address of an array.
Value list_of(Builder& build, uint64_t number, const std::vector<Value>& items) {
  return record_of(build, {build.integer(static_cast<int64_t>(number), 64), build.integer(std::ssize(items), 64),
                           address_of(build, record_of(build, items))});
}

// A runtime::LinkedModule. The image is the prologue of a function, which is how LLVM takes bytes as code.
Value define_module(Builder& build, const std::string& module) {
  const Image image = image_of(module);
  Value code = build.begin_function("treadle.kernels", {});
  LLVMBuildUnreachable(build.raw());
  LLVMSetLinkage(code, LLVMInternalLinkage);
  LLVMSetAlignment(code, kImageAlignment);
  LLVMSetPrologueData(code, bytes_of(build, image.bytes));

  std::vector<Value> kernels;
  for (const auto& [name, offset] : image.kernels) {
    Value distance = build.integer(static_cast<int64_t>(offset), 64);
    Value entry = LLVMConstGEP2(build.integer_type(8), code, &distance, 1);
    kernels.push_back(record_of(build, {address_of(build, bytes_of(build, name)), entry}));
  }
  return list_of(build, checksum(module), kernels);
}

}  // namespace

std::string emit_model_object(std::span<const std::string> modules, const std::string& symbol) {
  Builder build(symbol);
  Value getter = LLVMAddFunction(build.module(), symbol.c_str(), LLVMFunctionType(build.pointer_type(), nullptr, 0, 0));
  build.add_attribute(getter, LLVMAttributeFunctionIndex, "nounwind");
  std::vector<Value> linked;
  for (const std::string& module : modules) linked.push_back(define_module(build, module));
  LLVMPositionBuilderAtEnd(build.raw(), LLVMAppendBasicBlockInContext(build.context(), getter, ""));
  LLVMBuildRet(build.raw(), address_of(build, list_of(build, runtime::kLinkedCodeFormat, linked)));

  const bool is_arm = read_at<Elf64_Ehdr>(modules.front(), 0).e_machine == EM_AARCH64;
  return compile(build, is_arm ? llvm_ir::aarch64_machine({}) : llvm_ir::x86_machine({}), llvm_ir::CodeForm::kObject);
}

std::string static_library_of(const std::string& object) { return llvm_ir::archive_of(object); }

std::string shared_library_of(const std::string& object, const std::string& file_name) {
  return llvm_ir::link_shared_object({&object, 1}, file_name);
}

}  // namespace treadle::codegen

#include "codegen/llvm/code_object.h"

#include <elf.h>
#include <llvm/BinaryFormat/MsgPackDocument.h>

#include <cstring>

#include "support/arithmetic.h"
#include "support/error.h"

namespace treadle::codegen {
namespace {

constexpr Elf64_Word kMetadataNote = 32;

template <typename Header>
Header header_at(std::string_view bytes, size_t offset) {
  if (offset + sizeof(Header) > bytes.size()) fail("the code object is cut short");
  Header header{};
  std::memcpy(&header, bytes.data() + offset, sizeof header);
  return header;
}

void read_metadata(std::string_view bytes, std::map<std::string, KernelResources>& resources) {
  llvm::msgpack::Document document;
  if (!document.readFromBlob(bytes, false)) fail("the code object's metadata is not MessagePack");
  for (llvm::msgpack::DocNode& kernel : document.getRoot().getMap()["amdhsa.kernels"].getArray()) {
    const auto number = [&](const char* key) { return static_cast<int>(kernel.getMap()[key].getUInt()); };
    resources[kernel.getMap()[".name"].getString().str()] = {
        .registers = number(".vgpr_count"),
        .scalar_registers = number(".sgpr_count"),
        .spills = number(".vgpr_spill_count") + number(".sgpr_spill_count"),
        .scratch_bytes = number(".private_segment_fixed_size"),
        .shared_bytes = number(".group_segment_fixed_size")};
  }
}

}  // namespace

std::map<std::string, KernelResources> resources_in(std::string_view code_object) {
  std::map<std::string, KernelResources> resources;
  const auto file = header_at<Elf64_Ehdr>(code_object, 0);
  for (size_t i = 0; i < file.e_shnum; ++i) {
    const auto section = header_at<Elf64_Shdr>(code_object, file.e_shoff + i * file.e_shentsize);
    if (section.sh_type != SHT_NOTE) continue;
    for (size_t at = section.sh_offset; at < section.sh_offset + section.sh_size;) {
      const auto note = header_at<Elf64_Nhdr>(code_object, at);
      at += sizeof note + round_up(note.n_namesz, 4);
      if (note.n_type == kMetadataNote) read_metadata(code_object.substr(at, note.n_descsz), resources);
      at += round_up(note.n_descsz, 4);
    }
  }
  return resources;
}

}  // namespace treadle::codegen

#include "emulator/code_object.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "emulator/bits.h"

namespace treadle::emulator {
namespace {

constexpr int kMachineAmdgpu = 224;
constexpr int kAbiHsa = 64;
constexpr uint32_t kMetadataNote = 32;

struct Descriptor {
  uint32_t lds_bytes;
  uint32_t scratch_bytes;
  uint32_t argument_bytes;
  uint8_t reserved0[4];
  int64_t entry_offset;
  uint8_t reserved1[20];
  uint32_t resources3;
  uint32_t resources1;
  uint32_t resources2;
  uint16_t properties;
  uint8_t reserved2[6];
};
static_assert(sizeof(Descriptor) == 64);

std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) fail("the code object points beyond its own end");
  return bytes.substr(offset, size);
}

template <typename T>
T read(std::string_view bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

void check_header(const Elf64_Ehdr& header, const Processor& processor) {
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != kMachineAmdgpu ||
      header.e_ident[EI_OSABI] != kAbiHsa) {
    fail("the code object is not for AMD's HSA runtime");
  }
  if (header.e_type != ET_DYN) fail("the code object is not linked");
  const int version = header.e_ident[EI_ABIVERSION] + 2;
  if (version < 4 || version > 6) fail("the code object is of version ", version, ", and not 4, 5 or 6");
  const uint32_t machine = field(header.e_flags, 0, 8);
  if (machine != processor.machine) {
    throw WrongProcessor(cat("the code object is for ", machine_name(machine), ", and not ", processor.name));
  }
  // Each is unsupported, either, off or on. CDNA cards come with XNACK off and ECC on.
  if (field(header.e_flags, 8, 2) == 3 || field(header.e_flags, 10, 2) == 2) {
    throw WrongProcessor("the code object needs xnack+ or sramecc-");
  }
}

struct Symbol {
  std::string name;
  Elf64_Sym entry;
};

std::vector<Symbol> read_symbols(std::string_view file, const Elf64_Ehdr& header) {
  const auto section = [&](uint64_t i) { return read<Elf64_Shdr>(file, header.e_shoff + i * header.e_shentsize); };
  std::vector<Symbol> symbols;
  for (int i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    if (table.sh_type == SHT_RELA && table.sh_size != 0)
      fail("the code object has relocations, which are not emulated");
    if (table.sh_type != SHT_DYNSYM) continue;
    const Elf64_Shdr names = section(table.sh_link);
    for (uint64_t at = sizeof(Elf64_Sym); at < table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto entry = read<Elf64_Sym>(file, table.sh_offset + at);
      const std::string_view rest = slice(file, names.sh_offset + entry.st_name, names.sh_size - entry.st_name);
      symbols.push_back({cat(rest.substr(0, rest.find('\0'))), entry});
      if (entry.st_shndx == SHN_UNDEF) fail("the code object needs the undefined symbol ", symbols.back().name);
    }
  }
  return symbols;
}

// Each object that was linked brings a note, and AMD's code object manager joins their lists of kernels.
std::vector<KernelMetadata> read_notes(std::string_view notes, const Processor& processor) {
  std::vector<KernelMetadata> kernels;
  const auto padded = [](uint64_t size) { return (size + 3) / 4 * 4; };
  for (uint64_t at = 0; at < notes.size();) {
    const auto note = read<Elf64_Nhdr>(notes, at);
    const uint64_t content = at + sizeof note + padded(note.n_namesz);
    if (note.n_type == kMetadataNote && notes.substr(at + sizeof note).starts_with("AMDGPU")) {
      const Metadata metadata = read_metadata(slice(notes, content, note.n_descsz));
      if (split(metadata.target, ":").at(0) != cat("amdgcn-amd-amdhsa--", processor.name)) {
        throw WrongProcessor(cat("the code object's metadata is for ", metadata.target, ", and not ", processor.name));
      }
      kernels.insert(kernels.end(), metadata.kernels.begin(), metadata.kernels.end());
    }
    at = content + padded(note.n_descsz);
  }
  if (kernels.empty()) fail("the code object has no metadata of any kernel");
  return kernels;
}

RegisterCounts register_counts(const Descriptor& descriptor, const Processor& processor) {
  const auto vectors = static_cast<int>(8 * (field(descriptor.resources1, 0, 6) + 1));
  if (processor.generation != 9) return {kVcc, vectors, 0};
  const auto scalars = static_cast<int>(8 * (field(descriptor.resources1, 6, 4) + 1));
  const int ordinary = std::min(vectors, static_cast<int>(4 * (field(descriptor.resources3, 0, 6) + 1)));
  return {std::min(scalars, 102), ordinary, vectors - ordinary};
}

void apply_descriptor(Kernel& kernel, const Descriptor& descriptor, const Processor& processor) {
  const KernelMetadata& metadata = kernel.metadata;
  const uint64_t lanes = bit(descriptor.properties, 10) ? 32 : 64;
  const auto refuse = [&](const auto&... cause) { fail("kernel ", metadata.name, ": ", cause...); };
  if (lanes != metadata.lanes || descriptor.lds_bytes != metadata.lds_bytes) {
    refuse("its descriptor and its metadata disagree");
  }
  if (descriptor.lds_bytes > processor.lds_bytes) refuse("it needs ", descriptor.lds_bytes, " bytes of LDS");
  if (static_cast<int>(lanes) != processor.lanes()) refuse("waves of ", lanes, " are not emulated on ", processor.name);
  if (field(descriptor.resources1, 12, 4) != 0 || field(descriptor.resources1, 18, 2) != 3) {
    refuse("only rounding to nearest, with f16 denormals, is emulated");
  }
  kernel.registers = register_counts(descriptor, processor);
  kernel.scratch_bytes = bit(descriptor.resources2, 0) ? descriptor.scratch_bytes : 0;
  // Before it may come the scratch buffer, the dispatch packet's address and the queue's.
  if (bit(descriptor.properties, 3)) {
    kernel.argument_register =
        4 * bit(descriptor.properties, 0) + 2 * bit(descriptor.properties, 1) + 2 * bit(descriptor.properties, 2);
  }
  kernel.user_registers = static_cast<int>(field(descriptor.resources2, 1, 5));
  kernel.group_id_axes = field(descriptor.resources2, 7, 3);
  kernel.thread_id_axes = static_cast<int>(field(descriptor.resources2, 11, 2)) + 1;
}

Kernel read_kernel(const KernelMetadata& metadata, std::string_view image, const std::vector<Symbol>& symbols,
                   const Processor& processor) {
  const auto symbol = std::ranges::find(symbols, metadata.symbol, &Symbol::name);
  if (symbol == symbols.end() || symbol->entry.st_value % 64 != 0) {
    fail("kernel ", metadata.name, ": it has no aligned descriptor ", metadata.symbol);
  }
  const auto descriptor = read<Descriptor>(image, symbol->entry.st_value);
  Kernel kernel{metadata, symbol->entry.st_value + descriptor.entry_offset};
  const auto function = std::ranges::find_if(symbols, [&](const Symbol& candidate) {
    return ELF64_ST_TYPE(candidate.entry.st_info) == STT_FUNC && candidate.entry.st_value == kernel.entry;
  });
  if (function == symbols.end() || function->entry.st_size < 4 || kernel.entry % 256 != 0) {
    fail("kernel ", metadata.name, ": its descriptor points to no aligned function");
  }
  kernel.code = slice(image, kernel.entry, function->entry.st_size);
  apply_descriptor(kernel, descriptor, processor);
  return kernel;
}

}  // namespace

CodeObject read_code_object(const void* file, const Processor& processor) {
  const auto* start = static_cast<const char*>(file);
  if (std::strncmp(start, ELFMAG, SELFMAG) != 0) fail("the code object is not an ELF file");
  const auto header = read<Elf64_Ehdr>({start, sizeof(Elf64_Ehdr)}, 0);
  check_header(header, processor);
  const std::string_view bytes(start, header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize);

  CodeObject object;
  std::string notes;
  for (uint64_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = read<Elf64_Phdr>(bytes, header.e_phoff + i * header.e_phentsize);
    const std::string_view content = slice(bytes, segment.p_offset, segment.p_filesz);
    if (segment.p_type == PT_NOTE) notes += content;
    if (segment.p_type != PT_LOAD) continue;
    object.image.resize(std::max<size_t>(object.image.size(), segment.p_vaddr + segment.p_memsz));
    object.image.replace(segment.p_vaddr, content.size(), content);
  }
  const std::vector<Symbol> symbols = read_symbols(bytes, header);
  for (const KernelMetadata& kernel : read_notes(notes, processor)) {
    object.kernels.push_back(read_kernel(kernel, object.image, symbols, processor));
  }
  return object;
}

}  // namespace treadle::emulator

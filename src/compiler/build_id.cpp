#include "compiler/build_id.h"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "support/arithmetic.h"

namespace treadle::compiler {
namespace {

std::string build_id_in(std::string_view notes) {
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = sizeof note + round_up(note.n_namesz, 4);
    if (note.n_type == NT_GNU_BUILD_ID) return std::string(notes.substr(start, note.n_descsz));
    notes.remove_prefix(std::min<size_t>(start + round_up(note.n_descsz, 4), notes.size()));
  }
  return "";
}

}  // namespace

std::string build_id() {
  std::string id;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        const uintptr_t here = reinterpret_cast<uintptr_t>(&build_id) - object->dlpi_addr;
        const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
        const auto holds_code = [&](const auto& segment) { return here - segment.p_vaddr < segment.p_memsz; };
        if (std::ranges::none_of(segments, holds_code)) return 0;
        for (const auto& segment : segments) {
          const auto* start = reinterpret_cast<const char*>(object->dlpi_addr + segment.p_vaddr);
          if (segment.p_type == PT_NOTE) *static_cast<std::string*>(result) += build_id_in({start, segment.p_memsz});
        }
        return 1;
      },
      &id);
  return id;
}

}  // namespace treadle::compiler

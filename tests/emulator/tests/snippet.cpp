#include "emulator/tests/snippet.h"

#include <cstring>

#include "emulator/module.h"
#include "support/testing.h"

namespace treadle::emulator {
namespace {

std::string source_of(const Processor& processor, const std::string& body) {
  const bool split_counters = processor.generation == 12;
  std::string loads;
  std::string stores;
  for (int first = 0; first < 32; first += 4) {
    loads += cat("global_load_dwordx4 v[", first, ":", first + 3, "], v33, s[4:5] offset:", 4 * first, "\n");
    stores += cat("global_store_dwordx4 v33, v[", first, ":", first + 3, "], s[4:5] offset:", 4 * first, "\n");
  }
  return cat(R"(
.text
.globl snippet
.p2align 8
.type snippet,@function
snippet:
s_load_dwordx2 s[4:5], s[0:1], 0
v_mov_b32 v32, v0
v_lshlrev_b32 v33, 7, v0
)",
             split_counters ? "s_wait_kmcnt 0\n" : "s_waitcnt lgkmcnt(0)\n", loads,
             split_counters ? "s_wait_loadcnt 0\n" : "s_waitcnt vmcnt(0)\n", body, "\n", stores, R"(
s_endpgm
.size snippet, .-snippet
.rodata
.p2align 6
.amdhsa_kernel snippet
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_group_segment_fixed_size 1024
.amdhsa_next_free_sgpr 16
)",
             processor.generation == 9 ? ".amdhsa_next_free_vgpr 56\n.amdhsa_accum_offset 40"
                                       : ".amdhsa_next_free_vgpr 40\n.amdhsa_wavefront_size32 1",
             R"(
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.target: amdgcn-amd-amdhsa--)",
             processor.name, R"(
amdhsa.kernels:
  - .name: snippet
    .symbol: snippet.kd
    .args: [{.offset: 0, .size: 8, .value_kind: global_buffer}]
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 1024
    .private_segment_fixed_size: 0
    .sgpr_count: 16
    .vgpr_count: 40
    .max_flat_workgroup_size: 128
    .wavefront_size: )",
             processor.lanes(), "\n.end_amdgpu_metadata\n");
}

}  // namespace

std::string assemble(const std::string& gpu, const std::string& body) {
  const test::ScratchFolder folder;
  folder.write("snippet.s", source_of(find_processor(gpu), body));
  const std::string command =
      cat("cd '", folder.path(), "' && '" LLVM_MC_PROGRAM "' -triple amdgcn-amd-amdhsa -filetype obj -mcpu ", gpu,
          " snippet.s -o snippet.o && '" LLD_PROGRAM "' -shared snippet.o -o snippet.hsaco");
  if (std::system(command.c_str()) != 0) throw std::runtime_error("this does not assemble: " + body);
  return read_file(folder / "snippet.hsaco");
}

Threads run(const std::string& gpu, const std::string& body, Threads threads) {
  Memory memory;
  Module module(assemble(gpu, body).data(), find_processor(gpu), memory);
  const size_t bytes = threads.size() * sizeof threads[0];
  const uint64_t address = memory.allocate(bytes);
  std::memcpy(memory.at(address, bytes), threads.data(), bytes);
  module.run(*module.find("snippet"), {.threads = {static_cast<uint32_t>(threads.size()), 1, 1},
                                       .arguments = {reinterpret_cast<const char*>(&address), sizeof address}});
  std::memcpy(threads.data(), memory.at(address, bytes), bytes);
  return threads;
}

}  // namespace treadle::emulator

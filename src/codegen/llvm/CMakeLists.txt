find_package(zstd CONFIG REQUIRED)
find_package(LLVM 21.1 CONFIG REQUIRED)
find_library(LLD_ELF_LIBRARY liblldELF.a HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)
find_library(LLD_COMMON_LIBRARY liblldCommon.a HINTS ${LLVM_LIBRARY_DIRS} REQUIRED)

set(used_targets X86 AArch64 AMDGPU NVPTX)
llvm_map_components_to_libnames(llvm_libraries passes lto option ${used_targets})

# lld's own CMake targets pull in the shared LLVM, and two LLVMs in one process crash.
add_library(treadle_lld INTERFACE)
target_link_libraries(treadle_lld INTERFACE ${LLD_ELF_LIBRARY} ${LLD_COMMON_LIBRARY} ${llvm_libraries})

set(unused_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_targets ${used_targets})
list(TRANSFORM unused_targets REPLACE "(.+)" "TREADLE_UNUSED_TARGET(\\1)\n")
list(JOIN unused_targets "" unused_targets)
file(CONFIGURE OUTPUT unused_targets.inc CONTENT "${unused_targets}")

treadle_library(treadle_codegen_llvm USES treadle_ir treadle_target)
target_include_directories(treadle_codegen_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(treadle_codegen_llvm PRIVATE treadle_lld)

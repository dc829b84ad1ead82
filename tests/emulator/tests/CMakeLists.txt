find_program(LLVM_MC_PROGRAM llvm-mc HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_program(LLD_PROGRAM ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)

treadle_test(emulator_test treadle_emulator)
target_compile_definitions(emulator_test PRIVATE LLVM_MC_PROGRAM="${LLVM_MC_PROGRAM}" LLD_PROGRAM="${LLD_PROGRAM}")

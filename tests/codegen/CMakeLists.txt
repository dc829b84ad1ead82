treadle_test(codegen_test treadle_codegen_llvm treadle_codegen_spirv treadle_drivers)

# The tests of the ROCm back end once more, on each family of emulated GPU. The emulator lacks the instructions with
# which the older two reach a register buffer that stays in memory.
foreach(gpu gfx1100 gfx1201 gfx942 gfx950 gfx1030 gfx90a)
  set(filter */rocm)
  if(gpu MATCHES "gfx1030|gfx90a")
    string(APPEND filter -*IndexedRegisters*)
  endif()
  add_test(NAME codegen_test_on_${gpu} COMMAND codegen_test --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(codegen_test_on_${gpu} PROPERTIES FAIL_REGULAR_EXPRESSION "no rocm device"
    ENVIRONMENT "TREADLE_EMULATOR_GPU=${gpu};LD_LIBRARY_PATH=$<TARGET_FILE_DIR:emulated_hip>")
endforeach()

find_package(SPIRV-Tools REQUIRED)

treadle_test(spirv_test treadle_codegen_spirv treadle_drivers SPIRV-Tools)

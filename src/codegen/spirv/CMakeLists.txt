find_package(SPIRV-Headers REQUIRED)
find_package(SPIRV-Tools-opt REQUIRED)

treadle_library(treadle_codegen_spirv USES treadle_ir treadle_target)
target_link_libraries(treadle_codegen_spirv PRIVATE SPIRV-Headers::SPIRV-Headers SPIRV-Tools-opt)

treadle_library(treadle_toy_model USES treadle_runtime_core)
target_include_directories(treadle_toy_model PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(treadle_toy_model PRIVATE -O0)

add_library(toy_kernels MODULE toy_kernels.cpp)
target_include_directories(toy_kernels PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_options(toy_kernels PRIVATE -nostdlib)
set_target_properties(toy_kernels PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

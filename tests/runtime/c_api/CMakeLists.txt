treadle_test(cpp_api_test Treadle::runtime treadle_toy_model)
target_include_directories(cpp_api_test SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_compile_definitions(cpp_api_test PRIVATE TOY_KERNELS="$<TARGET_FILE:toy_kernels>")
add_dependencies(cpp_api_test toy_kernels)

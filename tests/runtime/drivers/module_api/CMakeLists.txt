# Stand-ins for the vendors' libraries, which tests/oracle finds through LD_LIBRARY_PATH.
foreach(library amdhip64:7:1 cuda:1:0)
  string(REPLACE ":" ";" library ${library})
  list(POP_FRONT library name version is_hip)
  add_library(fake_${name} SHARED fake/fake_gpu.cpp)
  target_compile_definitions(fake_${name} PRIVATE FAKE_HIP=${is_hip})
  target_compile_options(fake_${name} PRIVATE -O0)
  target_link_options(fake_${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)
  set_target_properties(fake_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/fake_gpu)
endforeach()

treadle_test(module_api_test treadle_drivers)
add_dependencies(module_api_test fake_amdhip64 fake_cuda)
target_compile_definitions(module_api_test PRIVATE FAKE_HIP="$<TARGET_FILE:fake_amdhip64>"
                           FAKE_CUDA="$<TARGET_FILE:fake_cuda>")

# Programs that tests/oracle/test_amd_vulkan.py runs on whole packages.
foreach(name IN ITEMS place_on_steam_deck shader_statistics)
  add_executable(${name} ${name}.cpp)
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
  target_link_libraries(${name} PRIVATE treadle_runtime_core)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endforeach()

add_executable(write_toy_package write_toy_package.cpp)
target_link_libraries(write_toy_package PRIVATE treadle_toy_model)

add_executable(c_api_test c_api_test.c)
target_compile_definitions(c_api_test PRIVATE EXPECTED_VERSION="${PROJECT_VERSION}")
target_compile_options(c_api_test PRIVATE -pedantic)
target_link_libraries(c_api_test PRIVATE Treadle::runtime)
add_dependencies(c_api_test write_toy_package toy_kernels)
set_target_properties(c_api_test write_toy_package PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

add_test(NAME c_api_package COMMAND write_toy_package $<TARGET_FILE:toy_kernels> toy)
add_test(NAME c_api_test COMMAND c_api_test toy)
set_tests_properties(c_api_package PROPERTIES FIXTURES_SETUP toy_package)
set_tests_properties(c_api_test PROPERTIES FIXTURES_REQUIRED toy_package)

add_test(NAME c_api_library
         COMMAND ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:treadle_runtime> -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF}
                 -DARCHIVE=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libtreadle_runtime.a -DSTRIP=${CMAKE_STRIP}
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_library.cmake)

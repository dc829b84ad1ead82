treadle_library(treadle_runtime_core FOLDERS llm USES treadle_drivers treadle_text treadle_support)
set_source_files_properties(c_api.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")
# Its loops must vectorize, and must round alike on every machine, which rules out fused multiply-adds.
set_source_files_properties(llm/sampler.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")

# The C API, and only what it reaches.
add_library(treadle_runtime SHARED $<FILTER:$<TARGET_OBJECTS:treadle_runtime_core>,INCLUDE,c_api>)
add_library(Treadle::runtime ALIAS treadle_runtime)
target_include_directories(treadle_runtime INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(treadle_runtime PRIVATE treadle_runtime_core)
target_link_options(treadle_runtime PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-undefined
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(treadle_runtime PROPERTIES LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR}
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

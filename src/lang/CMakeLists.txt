treadle_library(treadle_lang USES treadle_tune treadle_compiler)
target_include_directories(treadle_lang SYSTEM PUBLIC ${DLPACK_INCLUDE_DIR})
set_source_files_properties(graph_program.cpp PROPERTIES COMPILE_DEFINITIONS TREADLE_VERSION="${PROJECT_VERSION}")

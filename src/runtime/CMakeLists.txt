treadle_library(treadle_runtime_core FOLDERS llm graph USES treadle_drivers treadle_text treadle_support)
# Its loops must vectorize, and must round alike on every machine, which rules out fused multiply-adds.
set_source_files_properties(llm/sampler.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
file(GLOB graph_sources graph/*.cpp)
set_source_files_properties(${graph_sources} PROPERTIES COMPILE_OPTIONS -idirafter${DLPACK_INCLUDE_DIR})

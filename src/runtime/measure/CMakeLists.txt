treadle_library(treadle_measure USES treadle_runtime_core)
set_source_files_properties(batch.cpp PROPERTIES COMPILE_OPTIONS -O0)  # JSON is slow to optimise

add_executable(treadle-measure program/main.cpp)
target_link_libraries(treadle-measure PRIVATE treadle_measure)
# Vulkan drivers bring their own libstdc++, and must not find ours.
target_link_options(treadle-measure PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)

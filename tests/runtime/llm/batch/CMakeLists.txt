add_executable(decode_batch decode_batch.cpp)
target_link_libraries(decode_batch PRIVATE treadle_runtime_core)
target_link_options(decode_batch PRIVATE -static-libstdc++ -static-libgcc LINKER:--exclude-libs,ALL)

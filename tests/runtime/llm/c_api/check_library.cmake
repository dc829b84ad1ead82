# The shared runtime exports only the C API, needs neither LLVM nor a C++ library, and is under 5 MB when stripped.
execute_process(COMMAND ${NM} -D --defined-only -j ${LIBRARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "treadle_[a-z_]+\n" "" others "${symbols}")
if(NOT symbols MATCHES "treadle_version" OR NOT others STREQUAL "")
  message(FATAL_ERROR "${LIBRARY} exports:\n${symbols}")
endif()

execute_process(COMMAND ${READELF} -d ${LIBRARY} OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(dynamic MATCHES "libstdc\\+\\+|libLLVM|libvulkan")
  message(FATAL_ERROR "${LIBRARY} needs ${CMAKE_MATCH_0}")
endif()

execute_process(COMMAND ${STRIP} -o stripped.so ${LIBRARY} COMMAND_ERROR_IS_FATAL ANY)
file(SIZE stripped.so bytes)
if(bytes GREATER 5000000)
  message(FATAL_ERROR "${LIBRARY} has ${bytes} bytes when stripped")
endif()

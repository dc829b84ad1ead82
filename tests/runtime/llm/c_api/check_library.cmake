# Both runtimes show only the C API, need neither LLVM, a network library nor a C++ library, and are under 5 MB when
# stripped.
foreach(listing "-D;${LIBRARY}" "-g;${ARCHIVE}")
  execute_process(COMMAND ${NM} --defined-only -j ${listing} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX REPLACE "treadle_[a-z_]+\n|\nruntime.o:\n" "" others "${symbols}")
  if(NOT symbols MATCHES "treadle_version" OR NOT others STREQUAL "")
    message(FATAL_ERROR "${listing} exports:\n${symbols}")
  endif()
endforeach()

execute_process(COMMAND ${NM} --undefined-only -j ${ARCHIVE} OUTPUT_VARIABLE needs COMMAND_ERROR_IS_FATAL ANY)
if(NOT needs MATCHES "\nmalloc\n" OR needs MATCHES "\n(_ZNSt|LLVM|curl_|sqlite3_|socket|connect|getaddrinfo)[^\n]*")
  message(FATAL_ERROR "${ARCHIVE} needs ${CMAKE_MATCH_0}")
endif()

execute_process(COMMAND ${READELF} -d ${LIBRARY} OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(dynamic MATCHES "libstdc\\+\\+|libLLVM|libvulkan|libcurl")
  message(FATAL_ERROR "${LIBRARY} needs ${CMAKE_MATCH_0}")
endif()

foreach(file ${LIBRARY} ${ARCHIVE})
  execute_process(COMMAND ${STRIP} --strip-unneeded -o stripped ${file} COMMAND_ERROR_IS_FATAL ANY)
  file(SIZE stripped bytes)
  if(bytes GREATER 5000000)
    message(FATAL_ERROR "${file} has ${bytes} bytes when stripped")
  endif()
endforeach()

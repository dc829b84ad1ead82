# Its own CMake package would bring in OpenSSL, and the server speaks only plain HTTP.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS chat_page.html)
file(READ chat_page.html chat_page)
file(CONFIGURE OUTPUT chat_page.inc CONTENT "R\"page(@chat_page@)page\"\n" @ONLY)

treadle_library(treadle_http USES treadle_serve)
target_include_directories(treadle_http SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
# cpp-httplib is slow to optimise, and its time goes to system calls.
set_source_files_properties(server.cpp PROPERTIES COMPILE_OPTIONS -O1)

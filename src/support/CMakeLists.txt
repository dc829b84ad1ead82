treadle_library(treadle_support USES nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(treadle_support PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

if(NOT CMAKE_SYSTEM_NAME MATCHES "^(Linux|Android)$")
  message(FATAL_ERROR "Treadle has no port to ${CMAKE_SYSTEM_NAME}. docs/embedding.md says what one needs.")
endif()
target_sources(treadle_support PRIVATE platform/linux.cpp)

treadle_library(treadle_support USES nlohmann_json::nlohmann_json Threads::Threads)
target_include_directories(treadle_support PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

treadle_library(treadle_models USES treadle_ops treadle_import)
target_include_directories(treadle_models PUBLIC ${PROJECT_SOURCE_DIR})

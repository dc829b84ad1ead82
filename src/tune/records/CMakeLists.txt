pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
treadle_library(treadle_records USES treadle_support PkgConfig::sqlite)
set_source_files_properties(record_file.cpp PROPERTIES COMPILE_OPTIONS -O0)  # JSON is slow to optimise

# The files of tuning/, as a list of string literals.
file(GLOB shipped CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tuning/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shipped})
set(literals "")
foreach(file IN LISTS shipped)
  file(READ ${file} text)
  string(APPEND literals "R\"json(${text})json\",\n")
endforeach()
file(CONFIGURE OUTPUT shipped_records.inc CONTENT "@literals@" @ONLY)
target_include_directories(treadle_records PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

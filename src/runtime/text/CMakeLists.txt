# 10.40 brought the Unicode properties that regex.cpp relies on.
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8>=10.40)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

treadle_library(treadle_text FOLDERS json USES treadle_support PkgConfig::PCRE2 PkgConfig::UTF8PROC)
if(TARGET treadle_jinja)
  target_link_libraries(treadle_text PUBLIC treadle_jinja)
endif()
# Its pass over the whole vocabulary must vectorize.
set_source_files_properties(json/constraint.cpp PROPERTIES COMPILE_OPTIONS -O3)

pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
treadle_library(treadle_jinja USES treadle_support PkgConfig::utf8proc)

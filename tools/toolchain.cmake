# CMake's settings under ./dev. The wheel's build reads them too, and so finds the same objects in ccache.
set(toolchain $ENV{CONDA_PREFIX})
set(CMAKE_PREFIX_PATH ${toolchain} CACHE PATH "")
set(CMAKE_C_COMPILER ${toolchain}/bin/gcc CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER ${toolchain}/bin/g++ CACHE FILEPATH "")
set(CMAKE_CXX_COMPILER_LAUNCHER ccache CACHE STRING "")
set(CMAKE_LINKER_TYPE MOLD CACHE STRING "")
# The machine may have no binutils of its own.
foreach(tool IN ITEMS ar objcopy ranlib strip)
  string(TOUPPER ${tool} name)
  set(CMAKE_${name} ${toolchain}/bin/x86_64-conda-linux-gnu-${tool} CACHE FILEPATH "")
endforeach()

set(TREADLE_PYTHON ON CACHE BOOL "")
# Its sources suit any Python, so a wheel for another one uses them too.
set(nanobind_DIR ${toolchain}/lib/python3.12/site-packages/nanobind/cmake CACHE PATH "")

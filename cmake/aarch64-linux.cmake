# Cross-compiles for 64-bit Arm Linux.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)

# PCRE2 and utf8proc must be Arm's: Debian's arm64 packages, installed or unpacked under TREADLE_AARCH64_ROOT. The
# other libraries are only headers, and the host's will do.
set(ENV{PKG_CONFIG_SYSROOT_DIR} "$ENV{TREADLE_AARCH64_ROOT}")
set(ENV{PKG_CONFIG_LIBDIR} "$ENV{TREADLE_AARCH64_ROOT}/usr/lib/aarch64-linux-gnu/pkgconfig")
set(ENV{PKG_CONFIG_PATH} "")
set(PKG_CONFIG_ARGN --dont-define-prefix CACHE STRING "conda's pkg-config would guess a wrong prefix")
set(PKG_CONFIG_USE_CMAKE_PREFIX_PATH OFF)

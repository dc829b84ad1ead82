# The JNI binding. It is part of an Android build, and builds by itself against an installed runtime and a desktop JDK.
cmake_minimum_required(VERSION 3.25)
project(TreadleJni LANGUAGES C)

if(NOT TARGET Treadle::runtime)
  find_package(Treadle REQUIRED)
endif()

add_library(treadle_jni SHARED treadle_jni.c)
target_link_libraries(treadle_jni PRIVATE Treadle::runtime)
install(TARGETS treadle_jni COMPONENT runtime)

# The NDK has jni.h among its system headers.
if(NOT ANDROID)
  find_package(JNI REQUIRED OPTIONAL_COMPONENTS JVM)
  target_link_libraries(treadle_jni PRIVATE JNI::JNI)
endif()

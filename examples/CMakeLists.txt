# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=WHERE_TREADLE_IS_INSTALLED
cmake_minimum_required(VERSION 3.25)
project(TreadleExamples LANGUAGES C CXX)

if(NOT TARGET Treadle::runtime)
  find_package(Treadle REQUIRED)
endif()
find_package(Threads REQUIRED)

add_executable(chat-c chat.c)
target_link_libraries(chat-c PRIVATE Treadle::runtime)

add_executable(chat-cpp chat.cpp)
target_link_libraries(chat-cpp PRIVATE Treadle::runtime Threads::Threads)

if(TARGET Treadle::runtime_static)
  add_executable(chat-c-static chat.c)
  target_link_libraries(chat-c-static PRIVATE Treadle::runtime_static)
endif()

if(TARGET Treadle::lang)
  add_executable(softmax-cpp kernels/softmax.cpp)
  target_link_libraries(softmax-cpp PRIVATE Treadle::lang)
endif()

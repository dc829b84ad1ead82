find_package(GTest REQUIRED)

file(GLOB_RECURSE lists CONFIGURE_DEPENDS */CMakeLists.txt)
list(REMOVE_ITEM lists ${CMAKE_CURRENT_LIST_FILE})
foreach(list IN LISTS lists)
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

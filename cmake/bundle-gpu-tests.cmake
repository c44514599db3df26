# As bundle.cmake, for copies of programs in the build tree. They must find the machine's own CUDA
# driver, so they lose the search path that leads to the double.

set(left_out "^libcuda\\.so")
include(${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
foreach(program IN LISTS programs)
  file(RPATH_REMOVE FILE "${program}")
endforeach()

# The contents of the wheel. pip turns this on through pyproject.toml.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# PyTorch's own CMake package is not used, because it requires the CUDA toolkit that PyTorch was
# built with.
execute_process(COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/find_torch.py
                OUTPUT_VARIABLE torch COMMAND_ERROR_IS_FATAL ANY)
list(GET torch 0 torch_folder)
list(GET torch 1 torch_release)
message(STATUS "Building for PyTorch ${torch_release} in ${torch_folder}")

file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
Python_add_library(_native MODULE WITH_SOABI ${sources})
target_include_directories(_native SYSTEM PRIVATE
  ${torch_folder}/include ${torch_folder}/include/torch/csrc/api/include)
# PyTorch's CUDA wheels bring only some of the runtime's headers, but Triton comes with all of them.
find_path(cuda_headers crt/host_defines.h NO_CACHE
          HINTS ${torch_folder}/../triton/backends/nvidia ENV CUDA_HOME PATHS /usr/local/cuda
          PATH_SUFFIXES include)
if(cuda_headers)
  target_include_directories(_native SYSTEM PRIVATE ${cuda_headers})
endif()
target_compile_definitions(_native PRIVATE USE_DISTRIBUTED)
target_link_directories(_native PRIVATE ${torch_folder}/lib)
target_link_libraries(_native PRIVATE huddle::client c10 torch_cpu torch_python)
# One translation unit, because PyTorch's headers take far longer to compile than this code. The
# package imports torch first, so PyTorch's libraries need no search path.
set_target_properties(_native PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH "$ORIGIN/lib")

file(CONFIGURE OUTPUT _build.py
     CONTENT "VERSION = \"${PROJECT_VERSION}\"\nTORCH_VERSION = \"${torch_release}\"\n")

# Unlike a RUNPATH, an RPATH also serves the libraries that the bundled ones need.
set_target_properties(huddled huddle PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/bundled")
foreach(program huddled huddle)
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
endforeach()

install(TARGETS _native DESTINATION huddle)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_build.py DESTINATION huddle)
install(TARGETS huddled huddle DESTINATION huddle/bin)
# A wheel cannot hold symbolic links, so the library is installed under its soname.
install(PROGRAMS $<TARGET_FILE:huddle_client> DESTINATION huddle/lib
        RENAME $<TARGET_SONAME_FILE_NAME:huddle_client>)
install(CODE "set(programs \"$<TARGET_FILE:huddled>\" \"$<TARGET_FILE:huddle>\")")
install(CODE "set(destination \"\${CMAKE_INSTALL_PREFIX}/huddle/lib/bundled\")")
install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake)

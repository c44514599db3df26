# The contents of the wheel. pip turns this on through pyproject.toml.

set(HUDDLE_TORCH_FOLDERS "" CACHE STRING
    "The `torch` folders to build shims for. The default is the installed PyTorch, if there is one")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

function(ask_python result)
  execute_process(COMMAND ${Python_EXECUTABLE} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

add_custom_target(wheel DEPENDS huddled huddle _arrays)

# The NumPy API

ask_python(nanobind_ROOT -m nanobind --cmake_dir)
ask_python(numpy_headers -c "import numpy as n\nprint(n.get_include())")
find_package(nanobind CONFIG REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS arrays/*.cc)
nanobind_add_module(_arrays NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(_arrays SYSTEM PRIVATE ${numpy_headers})
target_link_libraries(_arrays PRIVATE huddle::client huddle_base)
set_target_properties(_arrays PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS _arrays DESTINATION huddle)
set(embedded ${nanobind_ROOT} ${numpy_headers})

# The PyTorch backend. huddle/_pytorch/compiling.py builds it in the same way for other releases.

set(release_script ${CMAKE_CURRENT_SOURCE_DIR}/huddle/_pytorch/release.py)
set(torch_folders ${HUDDLE_TORCH_FOLDERS})
if(NOT torch_folders)
  ask_python(torch_folders -P ${release_script})
endif()
file(GLOB sources CONFIGURE_DEPENDS pytorch/*.cc)
foreach(folder IN LISTS torch_folders)
  ask_python(interface -P ${release_script} ${folder})
  message(STATUS "Building a shim for PyTorch ${interface} in ${folder}")
  string(MAKE_C_IDENTIFIER shim_${interface} shim)
  Python_add_library(${shim} MODULE ${sources})
  add_dependencies(wheel ${shim})
  # PyTorch's own CMake package would require the CUDA toolkit that PyTorch was built with.
  target_include_directories(${shim} SYSTEM PRIVATE
    ${folder}/include ${folder}/include/torch/csrc/api/include)
  # PyTorch's CUDA wheels bring only some of the runtime's headers, but Triton comes with all.
  find_path(cuda_headers crt/host_defines.h NO_CACHE NO_CMAKE_FIND_ROOT_PATH
            HINTS ${folder}/../triton/backends/nvidia ENV CUDA_HOME PATHS /usr/local/cuda
            PATH_SUFFIXES include)
  if(cuda_headers)
    target_include_directories(${shim} SYSTEM PRIVATE ${cuda_headers})
  endif()
  target_compile_definitions(${shim} PRIVATE USE_DISTRIBUTED)
  target_compile_options(${shim} PRIVATE $<$<CONFIG:Release>:-O2>)
  target_link_directories(${shim} PRIVATE ${folder}/lib)
  target_link_libraries(${shim} PRIVATE huddle::client c10 torch_cpu torch_python)
  # One translation unit, because PyTorch's headers take far longer to compile than this code. The
  # package imports torch first, so PyTorch's libraries need no search path.
  set_target_properties(${shim} PROPERTIES OUTPUT_NAME ${interface}
    UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS ${shim} DESTINATION huddle/shims)
  list(APPEND embedded ${folder}/version.py)
endforeach()

install(DIRECTORY pytorch DESTINATION huddle/shim-source/python)
install(FILES sigint.h DESTINATION huddle/shim-source/python)
install(FILES ${PROJECT_SOURCE_DIR}/base/blocked_signals.h DESTINATION huddle/shim-source/base)

# The programs and the C library

file(CONFIGURE OUTPUT _build.py CONTENT "VERSION = \"${PROJECT_VERSION}\"\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_build.py DESTINATION huddle)

# Unlike a RUNPATH, an RPATH also serves the libraries that the bundled ones need.
set_target_properties(huddled huddle PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/../lib/bundled")
foreach(program huddled huddle)
  target_link_options(${program} PRIVATE LINKER:--disable-new-dtags)
endforeach()
install(TARGETS huddled huddle DESTINATION huddle/bin)
install(FILES ${PROJECT_SOURCE_DIR}/metrics/alerts.yml ${PROJECT_SOURCE_DIR}/metrics/dashboard.json
        DESTINATION huddle/share/huddle)

# A wheel cannot hold symbolic links. So the library is installed under its soname, and a linker
# script lets -lhuddle find it.
set_property(TARGET huddle_client PROPERTY VERSION)
install(TARGETS huddle_client LIBRARY DESTINATION huddle/lib NAMELINK_SKIP)
file(GENERATE OUTPUT libhuddle.so CONTENT "INPUT($<TARGET_SONAME_FILE_NAME:huddle_client>)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libhuddle.so DESTINATION huddle/lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION huddle)

install(CODE "set(programs \"$<TARGET_FILE:huddled>\" \"$<TARGET_FILE:huddle>\")")
install(CODE "set(destination \"\${CMAKE_INSTALL_PREFIX}/huddle/lib/bundled\")")
install(SCRIPT ${PROJECT_SOURCE_DIR}/cmake/bundle.cmake)
huddle_install_notices(huddle FILES ${embedded})

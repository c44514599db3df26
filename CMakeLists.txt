cmake_minimum_required(VERSION 3.22)
project(huddle VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Collective communication as a node service")

option(BUILD_TESTING "Build the tests" ON)
option(HUDDLE_PYTHON "Build the extension modules, and install as a Python package" OFF)
option(HUDDLE_CUDA_KERNEL "Build the GPU's reduction kernel, if there is an nvcc" ON)
set(HUDDLE_CUDA_ARCHITECTURES "" CACHE STRING "To build it for, oldest first, as in 80;90")
option(HUDDLE_WERROR "Treat compiler warnings as errors" OFF)
set(HUDDLE_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize=")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, under the prefix")
include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/cuda.cmake)
find_package(Threads REQUIRED)

add_compile_definitions(HUDDLE_RELEASE="${PROJECT_VERSION}")

include(cmake/folders.cmake)
include(cmake/notices.cmake)

add_subdirectory(base)
add_subdirectory(shm)
add_subdirectory(kernels)
add_subdirectory(gpu)
add_subdirectory(libclient)
add_subdirectory(diagnosis)
add_subdirectory(metrics)
add_subdirectory(daemon)
add_subdirectory(cli)
add_subdirectory(bench)

if(HUDDLE_PYTHON)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
  add_subdirectory(packaging)
endif()

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

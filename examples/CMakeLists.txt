# This is a separate CMake project, which builds against an installed Huddle:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.22)
project(huddle_examples LANGUAGES C CXX)

find_package(huddle 0.1 REQUIRED)

add_executable(sum sum.c)
target_link_libraries(sum PRIVATE huddle::client)

add_executable(average average.cc)
target_compile_features(average PRIVATE cxx_std_20)
target_link_libraries(average PRIVATE huddle::client)

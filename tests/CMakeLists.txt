find_package(GTest REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Tests spend their time compiling, not running.
add_compile_options($<$<CONFIG:Release>:-O1>)
add_library(huddle_test_precompiled OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
target_link_libraries(huddle_test_precompiled PRIVATE GTest::gmock)
target_precompile_headers(huddle_test_precompiled PRIVATE ${huddle_standard_headers} <gmock/gmock.h>)

# huddle_test(NAME [ALSO_WITHOUT_LANE] SOURCES file... LIBRARIES target...): one googletest program,
# labelled NAME. With the option it runs again with HUDDLE_LANE=off, labelled NAME_no_lane.
function(huddle_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "ALSO_WITHOUT_LANE" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${test_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_precompile_headers(${name}_test REUSE_FROM huddle_test_precompiled)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES LABELS ${name} TIMEOUT 300)
  if(test_ALSO_WITHOUT_LANE)
    # Not those that choose for themselves, nor those whose names show that they span nodes.
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
      TEST_PREFIX NoLane. TEST_FILTER "-Lane*:Network.*:Protection.*:*/0_1*:*/0_0_1*"
      NO_PRETTY_VALUES PROPERTIES LABELS ${name}_no_lane TIMEOUT 300 ENVIRONMENT HUDDLE_LANE=off)
  endif()
endfunction()

add_subdirectory(harness)
add_subdirectory(kernels)
add_subdirectory(algorithms)
add_subdirectory(engine)
add_subdirectory(simulation)
add_subdirectory(fuzz)
add_subdirectory(api)
add_subdirectory(trust)
add_subdirectory(cuda)
add_subdirectory(stores)
add_subdirectory(wrapper)
add_subdirectory(cli)
add_subdirectory(operations)
add_subdirectory(compatibility)
add_subdirectory(package)

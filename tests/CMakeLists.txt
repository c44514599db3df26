# The folders here mirror the source folders. To keep the build short, several folders share one
# test program. The huddle_test calls below say which, and a new file needs no entry.

find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Tests spend their time compiling, not running.
add_compile_options($<$<CONFIG:Release>:-O1>)
# The precompiled headers must be built as their users are, and programs would otherwise get -fPIE.
add_compile_options(-fPIC)
add_library(huddle_test_precompiled OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
target_link_libraries(huddle_test_precompiled PRIVATE GTest::gmock)
target_precompile_headers(huddle_test_precompiled PRIVATE ${huddle_standard_headers} <gmock/gmock.h>)

# The tests that are not worth a second run with the lane off.
string(JOIN : lane_independent_tests
  Resume.* Silence.* *Suspension.* JobDaemon* Grow.* *Replacement.*
  # These turn the lane on and off themselves.
  Lane*
  # The groups of these span nodes, so they never use the lane.
  ManyNodes.* Network.* Protection.* */0_1* */0_0_1*
  # These make no calls.
  Harness.*
  # These are about what is made of calls' times, which other tests get from both paths.
  Culprit.* Jobs.* NoStraggler.* Report.* Warning.*
  # These are about who may join a group.
  AtOneStore.* GroupSecret.* JoinBlame.* TwoUsersWithNoJobIdentity.*)

# The collective and fault tests that span nodes. Those that block or count the data port's
# connections, or that bound the daemon's memory, are about TCP and are left out.
string(JOIN : fabric_tests
  Nodes/Allreduce.*/0_1* Nodes/Async.*/0_1* Nodes/ByBlock.*/0_1* Nodes/Collectives.*/0_1*
  Nodes/Placed.*/0_1* Nodes/Send.*/0_1* Nodes/SparseAllreduce.*/0_1* Nodes/Spread.*/0_1*
  Nodes/Failure.*/0_1* Shrink.*/0_1* ShrinkAfterALostDaemon.* FrozenDaemon.* LostDaemon.* Majority.*
  RestartedDaemon.* Leaving.* Stop.* Resume.AfterResetsAtRandomMoments Resume.AfterA* Resume.ButNot*)

# huddle_test(NAME [ALSO_WITHOUT_LANE] [ALSO_OVER_FABRIC] [FOLDERS folder...] [EXCLUDE file...]
#             [SOURCES file...] LIBRARIES target...)
#
# Builds the googletest program NAME_test, whose tests have the ctest label NAME. It is made of
# SOURCES and of the .cc files that lie directly in FOLDERS, but for those under EXCLUDE. With
# ALSO_WITHOUT_LANE, its tests run a second time with HUDDLE_LANE=off, labelled NAME_no_lane. With
# ALSO_OVER_FABRIC, its fabric_tests run again over libfabric's tcp provider, labelled NAME_fabric.
function(huddle_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "ALSO_WITHOUT_LANE;ALSO_OVER_FABRIC" ""
    "FOLDERS;EXCLUDE;SOURCES;LIBRARIES")
  foreach(folder IN LISTS test_FOLDERS)
    file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cc)
    list(APPEND test_SOURCES ${files})
  endforeach()
  list(REMOVE_ITEM test_SOURCES ${test_EXCLUDE})

  add_executable(${name}_test ${test_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${test_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_precompile_headers(${name}_test REUSE_FROM huddle_test_precompiled)
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
                       NO_PRETTY_VALUES PROPERTIES LABELS ${name} TIMEOUT 300)
  if(test_ALSO_WITHOUT_LANE)
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
      TEST_PREFIX NoLane. TEST_FILTER -${lane_independent_tests}
      NO_PRETTY_VALUES PROPERTIES LABELS ${name}_no_lane TIMEOUT 300 ENVIRONMENT HUDDLE_LANE=off)
  endif()
  if(test_ALSO_OVER_FABRIC)
    gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
      TEST_PREFIX Fabric. TEST_FILTER ${fabric_tests}
      NO_PRETTY_VALUES PROPERTIES LABELS ${name}_fabric TIMEOUT 300 ENVIRONMENT HUDDLE_TRANSPORT=fabric)
  endif()
endfunction()

# Programs that start no processes. They build quickly, and Bazel builds them too.

add_subdirectory(kernels)

huddle_test(algorithms FOLDERS daemon/algorithms LIBRARIES huddle_daemon_algorithms)
target_compile_definitions(algorithms_test PRIVATE
  HUDDLE_ALGORITHMS_MANUAL="${PROJECT_SOURCE_DIR}/docs/algorithms.md")

huddle_test(engine
  FOLDERS daemon/call daemon/engine daemon/net/link daemon/ranks daemon/sharing
  LIBRARIES huddle_daemon_engine huddle_daemon_net_link huddle_daemon_ranks)

# Programs that run real ranks on real daemons.

add_subdirectory(harness)

huddle_test(daemon ALSO_WITHOUT_LANE ALSO_OVER_FABRIC
  FOLDERS
    daemon daemon/clients daemon/cluster daemon/config daemon/engine/check daemon/engine/sparse
    daemon/groups daemon/p2p
  EXCLUDE daemon/engine/check/mismatched_daemon.cc
  SOURCES harness/harness_test.cc
  LIBRARIES huddle_harness PkgConfig::zeromq)
target_compile_definitions(daemon_test PRIVATE
  SOURCE_DIR="${PROJECT_SOURCE_DIR}" MISMATCHED_HUDDLED="$<TARGET_FILE:mismatched_huddled>")
add_dependencies(daemon_test mismatched_huddled)

huddle_test(network
  FOLDERS daemon/net
  SOURCES harness/inspect.cc
  LIBRARIES huddle_harness nlohmann_json::nlohmann_json)
target_compile_definitions(network_test PRIVATE DELAY_LINE="$<TARGET_FILE:delay_line>")
add_dependencies(network_test huddle delay_line)

huddle_test(libclient ALSO_WITHOUT_LANE ALSO_OVER_FABRIC
  FOLDERS
    libclient/api libclient/bootstrap libclient/connection libclient/group libclient/lane
    libclient/memory libclient/process
  LIBRARIES huddle_harness)

huddle_test(stores FOLDERS libclient/stores LIBRARIES huddle_harness huddle_libclient_stores)
target_compile_definitions(stores_test PRIVATE SUM_PATH="$<TARGET_FILE:launched_sum>")
add_dependencies(stores_test launched_sum)

huddle_test(wrapper ALSO_WITHOUT_LANE FOLDERS include LIBRARIES huddle_harness)

huddle_test(commands
  FOLDERS cli cli/bench cli/patterns cli/run
  EXCLUDE cli/bench/faulty_library.cc
  LIBRARIES huddle_cli_patterns huddle_harness nlohmann_json::nlohmann_json)
target_compile_definitions(commands_test PRIVATE
  HUDDLE_COMMAND="$<TARGET_FILE:huddle>"
  FAULTY_HUDDLE_COMMAND="$<TARGET_FILE:faulty_huddle>"
  SHOW_ALLREDUCE_SCRIPT="${PROJECT_SOURCE_DIR}/scripts/show-allreduce")
add_dependencies(commands_test huddle faulty_huddle)

huddle_test(operations ALSO_WITHOUT_LANE
  FOLDERS cli/inspect daemon/app diagnosis metrics
  SOURCES harness/inspect.cc
  LIBRARIES huddle_harness nlohmann_json::nlohmann_json)
# Optimising nlohmann-json takes long and gains nothing.
target_compile_options(operations_test PRIVATE -O0)
set_target_properties(operations_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_compile_definitions(operations_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(operations_test huddle)

# Each of these folders has its own program or scripts, under a label that is the folder's name.
add_subdirectory(gpu)
add_subdirectory(simulation)
add_subdirectory(compatibility)
add_subdirectory(package)
add_subdirectory(scripts)

# scripts/fuzz runs these. scripts/test-pytorch runs python/, and scripts/test-bazel runs bazel/.
add_subdirectory(fuzz)

# Programs that the tests above start.

add_executable(launched_sum ${PROJECT_SOURCE_DIR}/examples/sum.c)
target_link_libraries(launched_sum PRIVATE huddle::client)

# The huddle command, linked so that its calls can give wrong results.
add_executable(faulty_huddle cli/bench/faulty_library.cc)
target_link_libraries(faulty_huddle PRIVATE huddle_cli_app)
foreach(call allreduce reduce broadcast allgather gather scatter reduce_scatter alltoall recv)
  target_link_options(faulty_huddle PRIVATE LINKER:--wrap=huddle_${call})
endforeach()

# huddled, linked so that it can plan differently. These are the mangled names of what it replaces.
set(CHOOSE_ALGORITHM
  _ZN6huddle6daemon16choose_algorithmESt4spanIKNS_3shm4RuleELm18446744073709551615EENS2_10CollectiveEmi)
set(CONSTRUCT_SHAPE
  _ZN6huddle3shm5ShapeC1ERKNS0_9SignatureESt4spanIKmLm18446744073709551615EENS0_4RankEim)
set(PARTIAL_BYTES _ZN6huddle7kernels13partial_bytesERKNS0_9ReductionE)
add_executable(mismatched_huddled daemon/engine/check/mismatched_daemon.cc)
target_link_libraries(mismatched_huddled PRIVATE huddle_daemon_app)
foreach(function CHOOSE_ALGORITHM CONSTRUCT_SHAPE PARTIAL_BYTES)
  target_compile_definitions(mismatched_huddled PRIVATE ${function}="${${function}}")
  target_link_options(mismatched_huddled PRIVATE LINKER:--wrap=${${function}})
endforeach()

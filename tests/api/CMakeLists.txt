huddle_test(api ALSO_WITHOUT_LANE
  SOURCES
    allreduce_test.cc
    argument_test.cc
    async_test.cc
    collectives_test.cc
    config_test.cc
    daemon_test.cc
    failure_test.cc
    join_test.cc
    lane_test.cc
    memory_test.cc
    private_daemon_test.cc
    send_test.cc
    sparse_test.cc
    split_test.cc
  LIBRARIES huddle_harness)
target_compile_definitions(api_test PRIVATE API_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

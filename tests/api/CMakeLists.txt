huddle_test(api
  SOURCES
    allreduce_test.cc
    argument_test.cc
    async_test.cc
    daemon_test.cc
    failure_test.cc
    join_test.cc
    memory_test.cc
    private_daemon_test.cc
  LIBRARIES huddle_harness)

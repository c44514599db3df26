huddle_test(algorithms
  SOURCES checker_test.cc inspection.cc manual_test.cc plans_test.cc scenario.cc simulation.cc
  LIBRARIES huddle_daemon_algorithms)
target_compile_definitions(algorithms_test PRIVATE
  HUDDLE_ALGORITHMS_MANUAL="${PROJECT_SOURCE_DIR}/docs/algorithms.md")

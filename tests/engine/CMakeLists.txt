huddle_test(engine
  SOURCES choices_test.cc engine_test.cc fair_queue_test.cc simulation.cc
  LIBRARIES huddle_daemon_engine huddle_daemon_net_tcp)

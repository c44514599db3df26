huddle_test(engine SOURCES engine_test.cc fair_queue_test.cc simulation.cc LIBRARIES huddle_engine)

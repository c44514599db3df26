huddle_test(wrapper SOURCES calls_test.cc wrapper_test.cc LIBRARIES huddle::client huddle_harness)

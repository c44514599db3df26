huddle_test(wrapper SOURCES wrapper_test.cc LIBRARIES huddle::client huddle_harness)

huddle_test(wrapper ALSO_WITHOUT_LANE SOURCES calls_test.cc wrapper_test.cc LIBRARIES huddle::client huddle_harness)

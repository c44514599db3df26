huddle_test(api ALSO_WITHOUT_LANE
  SOURCES
    allreduce_test.cc
    argument_test.cc
    async_test.cc
    choices_test.cc
    collectives_test.cc
    config_test.cc
    daemon_test.cc
    descriptor_test.cc
    failure_test.cc
    global_ranks_test.cc
    join_test.cc
    lane_test.cc
    memory_test.cc
    private_daemon_test.cc
    send_test.cc
    sparse_test.cc
    split_test.cc
  LIBRARIES huddle_harness)
target_compile_definitions(api_test PRIVATE API_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}")

# huddled, linked so that it can plan differently. These are the mangled names of what it replaces.
set(CHOOSE_ALGORITHM
  _ZN6huddle6daemon16choose_algorithmESt4spanIKNS_3shm4RuleELm18446744073709551615EENS2_10CollectiveEmi)
set(CONSTRUCT_SHAPE
  _ZN6huddle3shm5ShapeC1ERKNS0_9SignatureESt4spanIKmLm18446744073709551615EENS0_4RankEim)
set(PARTIAL_BYTES _ZN6huddle7kernels13partial_bytesERKNS0_9ReductionE)
add_executable(deviant_huddled deviant_daemon.cc)
target_link_libraries(deviant_huddled PRIVATE huddle_daemon_app)
foreach(function CHOOSE_ALGORITHM CONSTRUCT_SHAPE PARTIAL_BYTES)
  target_compile_definitions(deviant_huddled PRIVATE ${function}="${${function}}")
  target_link_options(deviant_huddled PRIVATE LINKER:--wrap=${${function}})
endforeach()
target_compile_definitions(api_test PRIVATE DEVIANT_HUDDLED="$<TARGET_FILE:deviant_huddled>")
add_dependencies(api_test deviant_huddled)

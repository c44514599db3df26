add_executable(launched_sum ${PROJECT_SOURCE_DIR}/examples/sum.c)
target_link_libraries(launched_sum PRIVATE huddle::client)

huddle_test(stores
  SOURCES
    identity_test.cc
    join_test.cc
    server_test.cc
    store_test.cc
    venue.cc
  LIBRARIES huddle_harness huddle_libclient_stores)
target_compile_definitions(stores_test PRIVATE SUM_PATH="$<TARGET_FILE:launched_sum>")
add_dependencies(stores_test launched_sum)

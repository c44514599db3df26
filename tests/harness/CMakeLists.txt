add_library(huddle_harness STATIC
  daemon.cc job.cc namespaces.cc process.cc temp_dir.cc test_store.cc)
target_link_libraries(huddle_harness PUBLIC huddle::client huddle_shm_messages GTest::gmock)
target_precompile_headers(huddle_harness REUSE_FROM huddle_test_precompiled)
target_compile_definitions(huddle_harness PRIVATE HUDDLED_PATH="$<TARGET_FILE:huddled>")
add_dependencies(huddle_harness huddled)

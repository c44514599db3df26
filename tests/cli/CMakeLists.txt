find_package(nlohmann_json REQUIRED)

add_executable(faulty_huddle faulty_library.cc)
target_link_libraries(faulty_huddle PRIVATE huddle_cli_app)
foreach(call allreduce reduce broadcast allgather gather scatter reduce_scatter alltoall recv)
  target_link_options(faulty_huddle PRIVATE LINKER:--wrap=huddle_${call})
endforeach()

huddle_test(cli
  SOURCES bench_test.cc command_test.cc reduction_test.cc run_test.cc
  LIBRARIES huddle_cli_patterns huddle_shm_messages huddle_harness nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE
  HUDDLE_COMMAND="$<TARGET_FILE:huddle>"
  FAULTY_HUDDLE_COMMAND="$<TARGET_FILE:faulty_huddle>"
  SHOW_ALLREDUCE_SCRIPT="${PROJECT_SOURCE_DIR}/scripts/show-allreduce")
add_dependencies(cli_test huddle huddled faulty_huddle)

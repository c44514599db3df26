# libFuzzer comes with Clang, so scripts/fuzz builds these apart. Other builds only show them to
# clang-tidy.
add_library(huddle_arena STATIC EXCLUDE_FROM_ALL arena.cc)
target_link_libraries(huddle_arena PUBLIC huddle_simulated)

foreach(name board control frames socket)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE huddle_arena)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

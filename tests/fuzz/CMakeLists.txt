# libFuzzer comes with Clang, so scripts/fuzz builds these targets in a folder of their own. Other
# builds declare them only so that clang-tidy sees their sources.
add_library(huddle_fuzz_fixture STATIC EXCLUDE_FROM_ALL fixture.cc)
target_link_libraries(huddle_fuzz_fixture PUBLIC huddle_simulated)

foreach(name control control_segment frames socket survey)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE huddle_fuzz_fixture)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

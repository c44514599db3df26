# release_program(NAME SOURCE): a program that sees only the last release's headers, linked to
# today's library. It is compiled apart from the link, which would bring today's headers.
function(release_program name source)
  add_library(${name}_object OBJECT ${source})
  set_target_properties(${name}_object PROPERTIES
    INCLUDE_DIRECTORIES "" C_STANDARD 99 C_EXTENSIONS OFF)
  target_include_directories(${name}_object SYSTEM PRIVATE release/include)
  target_compile_options(${name}_object PRIVATE -O0)
  add_executable(${name} $<TARGET_OBJECTS:${name}_object>)
  target_link_libraries(${name} PRIVATE huddle::client)
  add_dependencies(compatibility_test ${name})
endfunction()

huddle_test(compatibility SOURCES compatibility_test.cc LIBRARIES huddle_harness ${CMAKE_DL_LIBS})
target_compile_definitions(compatibility_test PRIVATE
  COMPATIBILITY_DIR="${CMAKE_CURRENT_SOURCE_DIR}" PROGRAMS_DIR="$<TARGET_FILE_DIR:release_sum>")

release_program(release_sum release/examples/sum.c)
release_program(release_average release/examples/average.cc)
release_program(release_c_api c_api.c)
release_program(release_cpp_api cpp_api.cc)

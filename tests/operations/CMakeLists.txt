find_package(nlohmann_json REQUIRED)

huddle_test(operations ALSO_WITHOUT_LANE
  SOURCES
    doctor_test.cc
    operations.cc
    prometheus_test.cc
    service_test.cc
    status_test.cc
    timing_test.cc
    trace_test.cc
  LIBRARIES huddle_harness nlohmann_json::nlohmann_json)
# Optimising nlohmann-json takes long and gains nothing.
target_compile_options(operations_test PRIVATE -O0)
set_target_properties(operations_test PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_compile_definitions(operations_test PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(operations_test huddle)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(HUDDLE_CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)

# Inputs with known answers. The programs in bench/ use them too.
add_library(huddle_patterns STATIC bench/pattern.cc bench/reduction.cc)
target_link_libraries(huddle_patterns PUBLIC huddle_kernels)

# Objects, so that a test can link the command against a faulty library.
add_library(huddle_commands OBJECT
  main.cc
  bench/checked_call.cc
  bench/collectives.cc
  bench/gpu_mirror.cc
  bench/report.cc
  bench/settings.cc
  bench/sweep.cc
  inspect/check_cuda.cc
  inspect/check_ports.cc
  inspect/daemons.cc
  inspect/diagnosis.cc
  inspect/doctor.cc
  inspect/status_json.cc
  inspect/status_text.cc
  inspect/top.cc
  inspect/trace.cc
  run/children.cc
  run/job.cc
  run/launch.cc
  run/workspace.cc)
target_include_directories(huddle_commands SYSTEM PRIVATE ${HUDDLE_CLI11_INCLUDE_DIR})
target_link_libraries(huddle_commands
  PUBLIC huddle::client huddle_gpu huddle_patterns huddle_shm fmt::fmt
  PRIVATE nlohmann_json::nlohmann_json)
# Optimising CLI11 and nlohmann-json takes long and gains nothing.
set_source_files_properties(main.cc bench/report.cc inspect/status_json.cc
                            PROPERTIES COMPILE_OPTIONS -O0)

add_executable(huddle)
target_link_libraries(huddle PRIVATE huddle_commands)

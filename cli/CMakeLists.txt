find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(HUDDLE_CLI11_INCLUDE_DIR CLI/CLI.hpp REQUIRED)
include_directories(SYSTEM ${HUDDLE_CLI11_INCLUDE_DIR})

huddle_folder(cli COLD USES base LINKS huddle::client fmt::fmt)
huddle_folder(cli/patterns USES kernels)
huddle_folder(cli/run COLD USES cli)
huddle_folder(cli/bench COLD USES cli/patterns cli/run gpu shm/collective)
huddle_folder(cli/inspect UNOPTIMISED USES cli/run diagnosis gpu LINKS nlohmann_json::nlohmann_json)
huddle_folder(cli/report COLD USES cli/inspect diagnosis/records)
huddle_folder(cli/app OBJECT COLD USES cli/bench cli/report)

huddle_unoptimised(app/main.cc)

add_executable(huddle)
target_link_libraries(huddle PRIVATE huddle_cli_app)

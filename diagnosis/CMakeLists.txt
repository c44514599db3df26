find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

huddle_folder(diagnosis COLD USES shm/messages LINKS fmt::fmt)
huddle_folder(diagnosis/records COLD USES diagnosis LINKS fmt::fmt nlohmann_json::nlohmann_json)

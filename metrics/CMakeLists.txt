find_package(PkgConfig REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core prometheus-cpp-pull)

huddle_folder(metrics COLD USES shm/messages LINKS PkgConfig::prometheus)

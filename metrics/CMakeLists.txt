find_package(PkgConfig REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core prometheus-cpp-pull)

add_library(huddle_metrics STATIC live.cc metrics.cc)
target_link_libraries(huddle_metrics PUBLIC huddle_shm PRIVATE PkgConfig::prometheus)

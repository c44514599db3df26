# The installed tree. No file in it names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME programs)
install(TARGETS huddled huddle)
install(FILES metrics/alerts.yml metrics/dashboard.json systemd/huddled.toml
        DESTINATION ${CMAKE_INSTALL_DATADIR}/huddle)

find_program(HUDDLE_GZIP gzip REQUIRED)
function(install_manual page)
  string(REGEX MATCH "[0-9]$" section ${page})
  set(packed ${PROJECT_BINARY_DIR}/package/${page}.gz)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS man/${page})
  execute_process(COMMAND ${HUDDLE_GZIP} -9cn ${PROJECT_SOURCE_DIR}/man/${page}
                  OUTPUT_FILE ${packed} COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${packed} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endfunction()
foreach(page huddle.1 huddled.toml.5 huddled.8)
  install_manual(${page})
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME headers)
install(TARGETS huddle_client EXPORT huddle LIBRARY COMPONENT library NAMELINK_COMPONENT headers)
install_manual(libhuddle.3)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/huddle TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/huddle)
install(EXPORT huddle NAMESPACE huddle:: FILE huddle-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/package/huddle-config-version.cmake
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/huddle-config.cmake
              ${PROJECT_BINARY_DIR}/package/huddle-config-version.cmake
        DESTINATION ${package_dir})

foreach(folder PREFIX FULL_LIBDIR FULL_INCLUDEDIR)
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_${folder}
             BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE pc_to_${folder})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/huddle.pc.in package/huddle.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/huddle.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

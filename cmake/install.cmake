# The installed tree. No file in it names the prefix, so it can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS huddled huddle)
install(TARGETS huddle_client EXPORT huddle)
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

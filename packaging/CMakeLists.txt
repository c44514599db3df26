# The Debian packages, which `cpack` makes in the build directory.

# These name /usr, so a plain install leaves them out and stays movable.
set(service COMPONENT service EXCLUDE_FROM_ALL)
set(units ${PROJECT_SOURCE_DIR}/systemd)
install(FILES ${units}/huddled.service ${units}/huddled.socket
        DESTINATION /lib/systemd/system ${service})
install(FILES ${units}/huddle.sysusers DESTINATION lib/sysusers.d RENAME huddle.conf ${service})
install(FILES ${units}/huddled.toml DESTINATION /etc/huddle ${service})
huddle_install_notices(${CMAKE_INSTALL_DOCDIR} OPTIONS ${service})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Huddle project" CACHE STRING "The packages' Maintainer field")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_COMPONENTS_ALL programs service library headers)
set(CPACK_COMPONENTS_GROUPING ONE_PER_GROUP)
set(CPACK_COMPONENT_PROGRAMS_GROUP node)
set(CPACK_COMPONENT_SERVICE_GROUP node)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${PROJECT_BINARY_DIR}/lib)
set(same_library "libhuddle0 (= ${PROJECT_VERSION})")
set(debian ${CMAKE_CURRENT_SOURCE_DIR}/debian)

set(CPACK_DEBIAN_NODE_PACKAGE_NAME huddle)
set(CPACK_DEBIAN_NODE_PACKAGE_SECTION net)
set(CPACK_DEBIAN_NODE_DESCRIPTION "The daemon, its systemd units, and the huddle command.")
set(CPACK_DEBIAN_NODE_PACKAGE_DEPENDS
    "${same_library}, init-system-helpers, systemd | systemd-standalone-sysusers")
set(CPACK_DEBIAN_NODE_PACKAGE_SUGGESTS "libfabric1, ibverbs-providers")
set(CPACK_DEBIAN_NODE_PACKAGE_CONTROL_EXTRA
    ${debian}/conffiles ${debian}/postinst ${debian}/postrm ${debian}/prerm)

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libhuddle0)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The client library.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_RECOMMENDS huddle)

set(CPACK_DEBIAN_HEADERS_PACKAGE_NAME libhuddle-dev)
set(CPACK_DEBIAN_HEADERS_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_HEADERS_DESCRIPTION "The C and C++ headers, and files for CMake and pkg-config.")
set(CPACK_DEBIAN_HEADERS_PACKAGE_DEPENDS ${same_library})

set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
include(CPack)

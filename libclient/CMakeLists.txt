huddle_folder(libclient/process USES base)
huddle_folder(libclient/stores COLD USES libclient/process)
huddle_folder(libclient/connection COLD USES libclient/process shm/messages LINKS ${CMAKE_DL_LIBS})
huddle_folder(libclient/memory USES gpu libclient/connection)
huddle_folder(libclient/call USES kernels libclient/memory)
huddle_folder(libclient/lane USES libclient/call)
huddle_folder(libclient/group USES libclient/lane)
huddle_folder(libclient/bootstrap COLD USES libclient/group libclient/stores)
huddle_folder(libclient/api OBJECT USES libclient/bootstrap)

add_library(huddle_client SHARED)
add_library(huddle::client ALIAS huddle_client)

target_include_directories(huddle_client PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(huddle_client PRIVATE huddle_libclient_api)

file(RELATIVE_PATH lib_to_bin ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
target_compile_definitions(huddle_libclient_connection PRIVATE HUDDLE_LIB_TO_BIN="${lib_to_bin}")

# nodelete: progress threads and fork handlers must outlive a dlclose.
target_link_options(huddle_client PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.lds LINKER:-z,nodelete)
set_target_properties(huddle_client PROPERTIES
  OUTPUT_NAME huddle
  EXPORT_NAME client
  VERSION ${PROJECT_VERSION}
  SOVERSION 0
  INSTALL_RPATH ""
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.lds)

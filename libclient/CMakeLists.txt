add_library(huddle_client SHARED
  admission.cc
  api.cc
  applicant.cc
  arguments.cc
  calls_api.cc
  connection.cc
  crossing.cc
  cuda/exporter.cc
  cuda/gpus.cc
  cuda/memory.cc
  daemon_program.cc
  discovery.cc
  environment.cc
  fork_copy.cc
  forks.cc
  group.cc
  heap.cc
  join.cc
  lane.cc
  mailbox.cc
  meeting.cc
  meeting_host.cc
  meeting_visitor.cc
  pipeline.cc
  process.cc
  rendezvous.cc
  repeats.cc
  shrink.cc
  sparse.cc
  split.cc
  station.cc
  store_api.cc
  stores/address.cc
  stores/callback_store.cc
  stores/file_store.cc
  stores/hosting.cc
  stores/line.cc
  stores/redis_store.cc
  stores/remote_store.cc
  stores/store.cc
  stores/tcp_server.cc
  stores/tcp_store.cc
  stores/url.cc)
add_library(huddle::client ALIAS huddle_client)

target_include_directories(huddle_client PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(huddle_client PRIVATE huddle_shm huddle_kernels huddle_gpu ${CMAKE_DL_LIBS})

file(RELATIVE_PATH lib_to_bin ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
set_source_files_properties(daemon_program.cc PROPERTIES
  COMPILE_DEFINITIONS HUDDLE_LIB_TO_BIN="${lib_to_bin}")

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

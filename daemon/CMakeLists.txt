find_package(PkgConfig REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
find_path(HUDDLE_CPPZMQ_INCLUDE_DIR zmq.hpp REQUIRED)
find_path(HUDDLE_TOML_INCLUDE_DIR toml++/toml.h REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)

add_library(huddle_algorithms STATIC
  algorithms/allgather.cc
  algorithms/alltoall.cc
  algorithms/barrier.cc
  algorithms/bcube.cc
  algorithms/bounce.cc
  algorithms/broadcast.cc
  algorithms/gather_scatter.cc
  algorithms/make_plan.cc
  algorithms/plan.cc
  algorithms/recursive_doubling.cc
  algorithms/reduce.cc
  algorithms/reduce_scatter.cc
  algorithms/ring.cc
  algorithms/ring_chunked.cc
  algorithms/selection.cc)
target_link_libraries(huddle_algorithms PUBLIC huddle_shm)

# Everything that runs a collective, short of sockets and clocks.
add_library(huddle_engine STATIC
  engine/agreement.cc
  engine/choices.cc
  engine/dispute.cc
  engine/engine.cc
  engine/entries.cc
  engine/exchange.cc
  engine/executor.cc
  engine/planner.cc
  engine/scratch.cc
  engine/sparse.cc
  engine/tally.cc
  engine/workers.cc
  sharing/account.cc
  transport/link.cc)
target_link_libraries(huddle_engine PUBLIC huddle_algorithms huddle_kernels huddle_shm Threads::Threads)

# The whole of a node but its ports, so that tests can run several over a simulated network.
add_library(huddle_node STATIC
  clients/client.cc
  control/cluster.cc
  control/cluster_watch.cc
  control/peer.cc
  cuda/agent.cc
  cuda/group_gpu.cc
  cuda/helper_process.cc
  cuda/imports.cc
  groups/census.cc
  groups/group.cc
  groups/group_ending.cc
  groups/group_joining.cc
  groups/group_shrinking.cc
  groups/group_status.cc
  groups/groups.cc
  groups/inquiry.cc
  groups/intake.cc
  groups/lane_clerk.cc
  groups/roster_check.cc
  groups/seating.cc
  groups/session.cc
  keys/group_secret.cc
  keys/identity.cc
  keys/ticket.cc
  log.cc
  loop/event_loop.cc
  mail/desk.cc
  mail/ferry.cc
  mail/post_office.cc
  status/inspector.cc
  status/logbook.cc
  transport/endpoint.cc)
target_link_libraries(huddle_node
  PUBLIC huddle_engine huddle_metrics
  PRIVATE OpenSSL::Crypto spdlog::spdlog)

# The rest of huddled. A test links it again, into a daemon that plans differently.
add_library(huddle_daemon OBJECT
  clients/clients.cc
  config/config.cc
  control/doorman.cc
  control/switchboard.cc
  cpus.cc
  cuda/card.cc
  cuda/helper.cc
  cuda/holdings.cc
  cuda/steps.cc
  daemon.cc
  detach.cc
  keys/cluster_key.cc
  loop/acceptor.cc
  main.cc
  sanitizers.cc
  settings.cc
  status/scrapes.cc
  supervisor.cc
  transport/handshake.cc
  transport/links.cc
  transport/port_probe.cc
  transport/tcp.cc
  transport/tls.cc)
target_include_directories(huddle_daemon SYSTEM PRIVATE
  ${HUDDLE_CPPZMQ_INCLUDE_DIR} ${HUDDLE_TOML_INCLUDE_DIR})
target_link_libraries(huddle_daemon PRIVATE
  huddle_node huddle_gpu huddle_device_image PkgConfig::systemd PkgConfig::zeromq OpenSSL::SSL CLI11::CLI11)
# Optimising CLI11 and toml++ takes long and gains nothing.
set_source_files_properties(main.cc config/config.cc PROPERTIES COMPILE_OPTIONS -O0)

add_executable(huddled)
target_link_libraries(huddled PRIVATE huddle_daemon)

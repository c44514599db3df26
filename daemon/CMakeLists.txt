find_package(PkgConfig REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq)
find_path(HUDDLE_CPPZMQ_INCLUDE_DIR zmq.hpp REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)

add_library(huddle_algorithms STATIC
  algorithms/allgather.cc
  algorithms/alltoall.cc
  algorithms/barrier.cc
  algorithms/bcube.cc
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
  transport/link.cc)
target_link_libraries(huddle_engine PUBLIC huddle_algorithms huddle_kernels huddle_shm)

add_executable(huddled
  clients/client.cc
  clients/clients.cc
  control/cluster.cc
  control/switchboard.cc
  control/ticket.cc
  daemon.cc
  detach.cc
  groups/group.cc
  groups/group_ending.cc
  groups/groups.cc
  groups/inquiry.cc
  groups/intake.cc
  groups/seating.cc
  groups/session.cc
  log.cc
  loop/acceptor.cc
  loop/event_loop.cc
  mail/desk.cc
  mail/post_office.cc
  main.cc
  sanitizers.cc
  transport/endpoint.cc
  transport/handshake.cc
  transport/links.cc
  transport/tcp.cc)
target_include_directories(huddled SYSTEM PRIVATE ${HUDDLE_CPPZMQ_INCLUDE_DIR})
target_link_libraries(huddled PRIVATE
  huddle_engine huddle_metrics PkgConfig::zeromq OpenSSL::Crypto spdlog::spdlog CLI11::CLI11)

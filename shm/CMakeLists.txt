find_path(HUDDLE_BOOST_INCLUDE_DIR boost/interprocess/mapped_region.hpp REQUIRED)

add_library(huddle_shm STATIC
  board.cc
  channel.cc
  descriptor.cc
  error.cc
  global_ranks.cc
  machine.cc
  segment.cc
  shape.cc
  signature.cc
  token.cc
  wakeup.cc)
target_include_directories(huddle_shm SYSTEM PRIVATE ${HUDDLE_BOOST_INCLUDE_DIR})
target_link_libraries(huddle_shm PUBLIC Threads::Threads)

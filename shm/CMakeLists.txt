find_path(HUDDLE_BOOST_INCLUDE_DIR boost/interprocess/mapped_region.hpp REQUIRED)
include_directories(SYSTEM ${HUDDLE_BOOST_INCLUDE_DIR})

huddle_folder(shm/collective USES base)
huddle_folder(shm/memory USES shm/collective)
huddle_folder(shm/messages COLD USES shm/memory)

set(HUDDLE_OPENMPI_PREFIX "" CACHE PATH "Where the Open MPI to compare with is installed")
set(HUDDLE_MPICH_PREFIX "" CACHE PATH "Where the MPICH to compare with is installed")
set(HUDDLE_INTELMPI_PREFIX "" CACHE PATH "Where the Intel MPI to compare with is installed")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The job that bench/share-link and bench/time-faults run.
add_executable(tenant tenant.cc)
target_link_libraries(tenant PRIVATE huddle::client)

# The job that bench/time-growth runs with cold caches.
add_executable(cold_calls cold_calls.cc)
target_link_libraries(cold_calls PRIVATE huddle::client)

add_executable(delay_line delay_line.cc)
target_link_libraries(delay_line PRIVATE huddle_base)

# The ranks that bench/compare runs: one main, linked with one library each.
add_library(huddle_timer OBJECT timers/checked_call.cc timers/main.cc)

# huddle_timer(NAME SOURCE library...)
function(huddle_timer name source)
  add_executable(time_${name} timers/${source})
  target_link_libraries(time_${name} PRIVATE huddle_timer huddle_cli_patterns ${ARGN})
endfunction()

huddle_timer(huddle huddle.cc huddle::client)
huddle_timer(memory_floor memory_floor.cc huddle_base)
huddle_timer(socket_floor socket_floor.cc huddle_base)

find_library(HUDDLE_GLOO_LIBRARY gloo)
if(HUDDLE_GLOO_LIBRARY)
  huddle_timer(gloo gloo.cc ${HUDDLE_GLOO_LIBRARY})
  set_target_properties(time_gloo PROPERTIES EXCLUDE_FROM_ALL ON)
  # Gloo's sums are templates, so they are as fast as this build makes them.
  target_compile_options(time_gloo PRIVATE -march=native)
endif()

function(huddle_time_mpi name prefix)
  if(NOT prefix OR NOT EXISTS "${prefix}/include/mpi.h")
    return()
  endif()
  huddle_timer(${name} mpi.cc "${prefix}/lib/libmpi.so")
  set_target_properties(time_${name} PROPERTIES EXCLUDE_FROM_ALL ON)
  target_include_directories(time_${name} SYSTEM PRIVATE "${prefix}/include")
  target_compile_definitions(time_${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  # The MPI may be built against newer runtimes than this compiler's. It finds those by itself.
  target_link_options(time_${name} PRIVATE LINKER:--allow-shlib-undefined)
endfunction()

huddle_time_mpi(openmpi "${HUDDLE_OPENMPI_PREFIX}")
huddle_time_mpi(mpich "${HUDDLE_MPICH_PREFIX}")
huddle_time_mpi(intelmpi "${HUDDLE_INTELMPI_PREFIX}")

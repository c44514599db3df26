# The programs that bench/compare-mpi runs: one main, linked with one library each.

set(HUDDLE_OPENMPI_PREFIX "" CACHE PATH "Where the Open MPI to compare with is installed")
set(HUDDLE_MPICH_PREFIX "" CACHE PATH "Where the MPICH to compare with is installed")

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(huddle_time_allreduce OBJECT time_allreduce.cc)

add_executable(time_huddle huddle.cc)
target_link_libraries(time_huddle PRIVATE huddle_time_allreduce huddle_patterns huddle::client)

# The job that bench/share-link and bench/time-faults run.
add_executable(tenant tenant.cc)
target_link_libraries(tenant PRIVATE huddle::client)

function(huddle_time_mpi name prefix)
  if(NOT prefix OR NOT EXISTS "${prefix}/include/mpi.h")
    return()
  endif()
  add_executable(time_${name} EXCLUDE_FROM_ALL mpi.cc)
  target_include_directories(time_${name} SYSTEM PRIVATE "${prefix}/include")
  target_compile_definitions(time_${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(time_${name} PRIVATE
                        huddle_time_allreduce huddle_patterns "${prefix}/lib/libmpi.so")
  # The MPI may be built against newer runtimes than this compiler's. It finds those by itself.
  target_link_options(time_${name} PRIVATE LINKER:--allow-shlib-undefined)
endfunction()

huddle_time_mpi(openmpi "${HUDDLE_OPENMPI_PREFIX}")
huddle_time_mpi(mpich "${HUDDLE_MPICH_PREFIX}")

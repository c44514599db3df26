# Several simulated daemons that run in one thread. The fuzz targets use this library too.
add_library(huddle_simulated STATIC
  member.cc network.cc node.cc virtual_time.cc ${PROJECT_SOURCE_DIR}/tests/daemon/engine/simulation.cc)
target_link_libraries(huddle_simulated PUBLIC huddle_daemon_clients huddle_daemon_net_link)
target_link_options(huddle_simulated INTERFACE
  LINKER:--wrap=_ZNSt6chrono3_V212steady_clock3nowEv,--wrap=getrandom,--undefined=__wrap_getrandom
  LINKER:--wrap=_ZNSt6chrono3_V212system_clock3nowEv)

huddle_test(simulation
  SOURCES
    actor.cc growth.cc invariants.cc job.cc joins.cc large_job.cc library_rank.cc outcome.cc
    process.cc program.cc scale_test.cc schedule.cc scripted_rank.cc shrink_test.cc
    simulation_test.cc system_calls.cc
  LIBRARIES huddle_simulated huddle_libclient_api)

# The calls that the linker redirects to the simulation. The C++ functions go by their mangled names.
foreach(function close connect eventfd_write nanosleep poll process_vm_readv pthread_mutex_lock
                 pthread_mutex_trylock pthread_mutex_unlock sched_getcpu sched_yield syscall)
  target_link_options(simulation_test PRIVATE LINKER:--wrap=${function})
endforeach()
set(THREAD_START _ZNSt6thread15_M_start_threadESt10unique_ptrINS_6_StateESt14default_deleteIS1_EEPFvvE)
set(THREAD_JOIN _ZNSt6thread4joinEv)
set(RECORD_LANE_CALLS _ZN6huddle7metrics7Metrics17record_lane_callsENS_3shm2OpEmRKNS2_8CallSumsE)
foreach(function THREAD_START THREAD_JOIN RECORD_LANE_CALLS)
  target_compile_definitions(simulation_test PRIVATE ${function}="${${function}}")
  target_link_options(simulation_test PRIVATE LINKER:--wrap=${${function}})
endforeach()

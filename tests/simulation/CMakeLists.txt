# Several simulated daemons that run in one thread. The fuzz targets use this library too.
add_library(huddle_simulated STATIC
  member.cc network.cc node.cc virtual_time.cc ${PROJECT_SOURCE_DIR}/tests/daemon/engine/simulation.cc)
target_link_libraries(huddle_simulated PUBLIC huddle_daemon_clients huddle_daemon_net_tcp)
target_link_options(huddle_simulated INTERFACE
  LINKER:--wrap=_ZNSt6chrono3_V212steady_clock3nowEv,--wrap=getrandom,--undefined=__wrap_getrandom)

huddle_test(simulation
  SOURCES actor.cc joins.cc schedule.cc scripted_rank.cc simulation_test.cc
  LIBRARIES huddle_simulated huddle_libclient_bootstrap)
target_link_options(simulation_test PRIVATE LINKER:--wrap=nanosleep)

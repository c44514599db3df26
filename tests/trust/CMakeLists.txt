find_package(PkgConfig REQUIRED)
pkg_check_modules(zeromq REQUIRED IMPORTED_TARGET libzmq)

huddle_test(trust ALSO_WITHOUT_LANE
  SOURCES
    isolation_test.cc
    lost_node_test.cc
    majority_test.cc
    namespaces.cc
    network_test.cc
    peer_test.cc
    protection_test.cc
    quota_test.cc
    shrink_test.cc
    soak_test.cc
  LIBRARIES huddle_harness PkgConfig::zeromq)

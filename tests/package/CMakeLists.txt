# Holds the examples to the project's warnings, and shows them to clang-tidy.
add_library(huddle_examples OBJECT
  ${PROJECT_SOURCE_DIR}/examples/sum.c ${PROJECT_SOURCE_DIR}/examples/average.cc)
set_target_properties(huddle_examples PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

set(environment
  SOURCE=${PROJECT_SOURCE_DIR} BUILD=${PROJECT_BINARY_DIR} WORK=${CMAKE_CURRENT_BINARY_DIR}/work
  LIBDIR=${CMAKE_INSTALL_LIBDIR} VERSION=${PROJECT_VERSION} SANITIZE=${HUDDLE_SANITIZE}
  CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})

# package_test(NAME [PROPERTY VALUE]...): runs the function NAME of ./check.
function(package_test name)
  add_test(NAME Package.${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check ${name})
  set_tests_properties(Package.${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS package TIMEOUT 300 SKIP_RETURN_CODE 77 ${ARGN})
endfunction()

package_test(InstallsAndCanBeMoved FIXTURES_SETUP package)
foreach(name
    FindPackageBuildsTheExamples
    PkgConfigBuildsTheCExampleAsStrictC99
    RanksStartAPrivateDaemonFromTheMovedTree
    TheReadmesCExampleBuildsAndRunsAsShown
    TheLibraryIsUnderOneAndAHalfMegabytes
    TheLibraryExportsTheCApiAndNothingElse
    TheLibraryNeedsOnlyTheCAndCppRuntimes)
  package_test(${name} FIXTURES_REQUIRED package)
endforeach()

add_test(NAME Package.TheDebianPackagesRunJobsUnderSystemdAndRemoveCleanly
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/machine)
set_tests_properties(Package.TheDebianPackagesRunJobsUnderSystemdAndRemoveCleanly PROPERTIES
  ENVIRONMENT "${environment};CPACK=${CMAKE_CPACK_COMMAND}"
  LABELS package TIMEOUT 300 SKIP_RETURN_CODE 77)

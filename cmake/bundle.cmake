# Copies the shared libraries that `programs` need to `destination`, so that they run on a machine
# that has only the C and C++ runtimes, and lists them in `libraries`. `left_out` may hold more
# patterns to exclude.

file(GET_RUNTIME_DEPENDENCIES
  EXECUTABLES ${programs}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES
    "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\\+\\+|huddle)\\.so" ${left_out})

foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME soname)
  file(REAL_PATH "${library}" file)
  file(INSTALL "${file}" DESTINATION "${destination}" RENAME "${soname}" USE_SOURCE_PERMISSIONS)
endforeach()

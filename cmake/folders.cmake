# Each source folder is one library. The huddle_folder calls are also the project's layers: a folder
# may include only the folders that it uses, directly or through others, and scripts/check_layers.py
# holds the sources to that.

# The target of daemon/net/tcp is huddle_daemon_net_tcp.
function(huddle_folder_target path result)
  string(REPLACE / _ name huddle_${path})
  set(${result} ${name} PARENT_SCOPE)
endfunction()

# huddle_folder(PATH [OBJECT] [COLD | UNOPTIMISED] [USES folder...] [LINKS library...] [EXCLUDE file...])
#
# Builds the .cc files that lie directly in PATH, but for those under EXCLUDE. The folders under USES
# must have been declared earlier, which rules out cycles. LINKS names libraries from elsewhere. An
# OBJECT folder is linked whole, as a program's main function or a library's exports must be. A COLD
# folder moves no data and does little for each call, so it is optimised less, to compile sooner. An
# UNOPTIMISED folder is one whose compile time goes on a header-only library, such as toml++.
function(huddle_folder path)
  cmake_parse_arguments(PARSE_ARGV 1 folder "OBJECT;COLD;UNOPTIMISED" "" "USES;LINKS;EXCLUDE")
  huddle_folder_target(${path} target)
  set(directory ${PROJECT_SOURCE_DIR}/${path})
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cc)
  foreach(file IN LISTS folder_EXCLUDE)
    list(REMOVE_ITEM sources ${directory}/${file})
  endforeach()

  set(used "")
  foreach(other IN LISTS folder_USES)
    huddle_folder_target(${other} other_target)
    if(NOT TARGET ${other_target})
      message(FATAL_ERROR "${path} uses ${other}, which is not declared before it")
    endif()
    list(APPEND used ${other_target})
  endforeach()

  if(NOT sources)
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE ${used} ${folder_LINKS})
    return()
  endif()
  if(folder_OBJECT)
    add_library(${target} OBJECT ${sources})
  else()
    add_library(${target} STATIC ${sources})
  endif()
  target_link_libraries(${target} PUBLIC ${used} PRIVATE ${folder_LINKS})
  if(folder_UNOPTIMISED)
    target_compile_options(${target} PRIVATE -O0)
    return()
  endif()
  # -O3 takes twice as long as -O2. Only the kernels' variants, which are not folders, gain from it.
  set(level O2)
  if(folder_COLD)
    set(level O1)
  endif()
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-${level}>)
  target_precompile_headers(${target} REUSE_FROM huddle_precompiled_${level})
endfunction()

# The same as UNOPTIMISED, for single files.
function(huddle_unoptimised)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Parsing the standard library, base/ and shm/ would otherwise take much of each folder's time. This
# can hide a missing #include, which scripts/lint and Bazel find because they do not precompile.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cc CONTENT "")
set(huddle_standard_headers
  <algorithm> <array> <atomic> <chrono> <condition_variable> <deque> <filesystem> <functional> <map>
  <memory> <mutex> <optional> <set> <span> <string> <thread> <unordered_map> <variant> <vector>)
file(GLOB_RECURSE huddle_common_headers CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/base/*.h ${PROJECT_SOURCE_DIR}/shm/*.h)
# From release 13 on, GCC refuses a header that was precompiled at another level.
foreach(level O1 O2)
  add_library(huddle_precompiled_${level} OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
  target_compile_options(huddle_precompiled_${level} PRIVATE $<$<CONFIG:Release>:-${level}>)
  target_precompile_headers(huddle_precompiled_${level} PRIVATE
                            ${huddle_standard_headers} ${huddle_common_headers})
endforeach()

# Gathers the licences of the libraries that are compiled into Huddle's programs or shipped with them.

# huddle_install_notices(DESTINATION [FILES file...] [OPTIONS option...])
#
# FILES has a file of each library besides those below. The libraries that cmake/bundle.cmake has
# just installed are added too. OPTIONS go to install().
function(huddle_install_notices destination)
  cmake_parse_arguments(PARSE_ARGV 1 notices "" "" "FILES;OPTIONS")
  foreach(header boost/interprocess/mapped_region.hpp CLI/CLI.hpp fmt/format.h nlohmann/json.hpp
                 rdma/fabric.h spdlog/spdlog.h toml++/toml.h zmq.hpp)
    unset(found)
    find_file(found ${header} REQUIRED NO_CACHE)
    list(APPEND notices_FILES ${found})
  endforeach()
  set(python python3)
  if(Python_EXECUTABLE)
    set(python ${Python_EXECUTABLE})
  endif()
  set(output ${CMAKE_CURRENT_BINARY_DIR}/THIRD-PARTY-NOTICES)
  install(CODE "
    set(files \"${notices_FILES}\")
    execute_process(COMMAND \"${python}\" \"${PROJECT_SOURCE_DIR}/scripts/notices.py\" \${files} \${libraries}
                    OUTPUT_FILE \"${output}\" COMMAND_ERROR_IS_FATAL ANY)" ${notices_OPTIONS})
  install(FILES ${output} DESTINATION ${destination} ${notices_OPTIONS})
endfunction()

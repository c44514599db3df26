# Settings that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The presets compile each target as one file, which saves most of the time that headers take.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0 CACHE STRING "How many files at most, or 0 for all")

# The build tree has the shape of an installed one, so the library finds huddled in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(RELATIVE_PATH huddle_bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH "$ORIGIN/${huddle_bin_to_lib}")

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)

# By default GCC starts to collect its garbage at 128 MiB, which costs a tenth of its time.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=786432>)

if(HUDDLE_WERROR)
  add_compile_options(-Werror)
endif()

if(HUDDLE_SANITIZE)
  add_compile_options(-fsanitize=${HUDDLE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # A sanitizer's checks make GCC see uninitialised reads where there are none.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_compile_definitions(HUDDLE_SANITIZED)
  add_link_options(-fsanitize=${HUDDLE_SANITIZE})
endif()

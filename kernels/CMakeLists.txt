# huddle_kernel_variant(NAME VECTOR_BYTES flag...): variant.cc, compiled for one instruction set.
function(huddle_kernel_variant name vector_bytes)
  add_library(huddle_kernels_${name} OBJECT ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/variant.cc)
  target_compile_definitions(huddle_kernels_${name} PRIVATE
                             HUDDLE_VARIANT_ENTRY=fold_${name} HUDDLE_VECTOR_BYTES=${vector_bytes})
  target_compile_options(huddle_kernels_${name} PRIVATE -ffp-contract=off -fno-fast-math ${ARGN})
endfunction()

add_library(huddle_kernels STATIC fold.cc types.cc)

huddle_kernel_variant(portable 16)
target_sources(huddle_kernels PRIVATE $<TARGET_OBJECTS:huddle_kernels_portable>)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  huddle_kernel_variant(avx2 32 -mavx2 -mf16c)
  huddle_kernel_variant(avx512 64 -mavx512f -mavx512bw -mavx512vl -mavx512dq)
  target_sources(huddle_kernels PRIVATE $<TARGET_OBJECTS:huddle_kernels_avx2>
                                        $<TARGET_OBJECTS:huddle_kernels_avx512>)
endif()

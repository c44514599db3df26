# The AVX-512 variant's vector width, in instructions that every CPU has.
huddle_kernel_variant(portable64 64 -Wno-psabi -O1)

huddle_test(kernels
  FOLDERS .
  EXCLUDE compare_main.cc
  LIBRARIES huddle_kernels_portable64 huddle_kernels)

# aarch64_test.sh does the real build of this. The target gives it an entry for clang-tidy.
add_library(kernels_compare_main OBJECT EXCLUDE_FROM_ALL compare_main.cc)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_test(NAME Variants.ThePortableBuildMatchesTheReferenceOnAarch64
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/aarch64_test.sh ${PROJECT_SOURCE_DIR})
  add_test(NAME Variants.AVariantExportsOnlyItsEntryPoint
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/exports_test.sh ${CMAKE_NM} ${PROJECT_SOURCE_DIR}
                   ${CMAKE_CXX_COMPILER})
  set_tests_properties(Variants.ThePortableBuildMatchesTheReferenceOnAarch64
                       Variants.AVariantExportsOnlyItsEntryPoint
                       PROPERTIES LABELS kernels TIMEOUT 300 SKIP_RETURN_CODE 77)
endif()

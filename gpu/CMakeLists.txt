add_library(huddle_gpu STATIC driver.cc)
target_link_libraries(huddle_gpu PUBLIC huddle_shm PRIVATE ${CMAKE_DL_LIBS})

huddle_folder(gpu USES base LINKS ${CMAKE_DL_LIBS})

# Gives huddle::client, which needs no other package. <huddle/huddle.hpp> needs C++20.
include("${CMAKE_CURRENT_LIST_DIR}/huddle-targets.cmake")

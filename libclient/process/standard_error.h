#pragma once

#include <string_view>

namespace huddle::client {

/// Prints "huddle: " and the text on the program's standard error. The text is dropped if that is
/// closed or full, so that a warning never stops or kills the program.
void print_warning(std::string_view text);

}  // namespace huddle::client

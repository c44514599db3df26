#pragma once

#include <optional>
#include <string>

namespace huddle::cli {

/// Writes a command's output to `path`, or to standard output for "-". An empty path means standard
/// output too, unless that is a terminal. A new file is then written, with a name such as
/// "huddle-trace-20250131-120000.json". Returns the file's path, if it wrote one.
std::optional<std::string> write_output(const std::string& path, const std::string& text,
                                        std::string_view kind, std::string_view extension);

}  // namespace huddle::cli

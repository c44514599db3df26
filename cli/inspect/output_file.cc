#include "cli/inspect/output_file.h"

#include <unistd.h>

#include <fstream>

#include <fmt/chrono.h>

#include "cli/errors.h"

namespace huddle::cli {

std::optional<std::string> write_output(const std::string& path, const std::string& text,
                                        std::string_view kind, std::string_view extension) {
  if (path == "-" || (path.empty() && isatty(STDOUT_FILENO) == 0)) {
    print(text);
    return std::nullopt;
  }
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::string chosen =
      path.empty() ? fmt::format("huddle-{}-{:%Y%m%d-%H%M%S}.{}", kind, local, extension) : path;
  std::ofstream file(chosen);
  if (!(file << text << std::flush)) throw system_error("cannot write " + chosen);
  return chosen;
}

}  // namespace huddle::cli

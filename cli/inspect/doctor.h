#pragma once

#include <string>
#include <vector>

namespace huddle::cli {

/// `huddle doctor`: checks what a job that started here and now would meet. `peers` are other
/// daemons, as "ADDR:PORT". Returns the exit code.
int doctor(const std::string& socket, const std::vector<std::string>& peers);

}  // namespace huddle::cli

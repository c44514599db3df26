#pragma once

#include <string>
#include <vector>

namespace huddle::cli {

/// `huddle doctor`: checks whether a job that started on this node now would work. `peers` are
/// other daemons, as "ADDR:PORT". Returns the exit code.
int doctor(const std::string& socket, const std::vector<std::string>& peers);

}  // namespace huddle::cli

#include "cli/run/workspace.h"

#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include <fmt/format.h>

#include "base/environment.h"
#include "base/error.h"

namespace huddle::cli {
namespace {

constexpr std::string_view kLongestSocket = "/huddle-run-XXXXXX/node-9999.sock";

/// TMPDIR, unless it is unusable or a socket's path would not fit under it.
std::string base_directory() {
  std::string base = environment_variable("TMPDIR");
  const bool fits = base.size() + kLongestSocket.size() < sizeof(sockaddr_un::sun_path);
  if (base.starts_with('/') && fits && access(base.c_str(), W_OK | X_OK) == 0) return base;
  return "/tmp";
}

}  // namespace

Workspace::Workspace() {
  const std::string base = base_directory();
  path_ = base + "/huddle-run-XXXXXX";
  if (mkdtemp(path_.data()) == nullptr) {
    throw system_error("cannot create a directory in " + base);
  }
  if (mkdir((path_ + "/store").c_str(), 0700) != 0) {
    const int code = errno;
    remove();
    throw system_error("cannot create a store in " + base, code);
  }
}

std::string Workspace::socket(int node) const {
  return fmt::format("{}/node-{}.sock", path_, node);
}

std::string Workspace::notify_socket(int node) const {
  // It does not end in .sock, or `huddle status` would take it for a daemon's.
  return fmt::format("{}/notify-{}", path_, node);
}

std::string Workspace::log(int node) const { return fmt::format("{}/node-{}.log", path_, node); }

std::string Workspace::store_url() const { return fmt::format("file://{}/store", path_); }

void Workspace::remove() const noexcept {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace huddle::cli

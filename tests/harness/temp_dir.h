#pragma once

#include <string>
#include <vector>

namespace huddle::harness {

/// A new directory with a path short enough for Unix sockets, removed with all that is in it.
class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_ = "/tmp/huddle-test-XXXXXX";
};

/// Empty if there is no such file or directory.
std::string read_file(const std::string& path);
std::vector<std::string> list_directory(const std::string& path);

}  // namespace huddle::harness

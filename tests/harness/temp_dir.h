#pragma once

#include <string>
#include <vector>

namespace huddle::harness {

/// A new directory, whose path is short enough for Unix sockets. The destructor removes it with all
/// that it holds.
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

/// These return an empty result if there is no such file or directory.
std::string read_file(const std::string& path);
std::vector<std::string> list_directory(const std::string& path);

}  // namespace huddle::harness

#pragma once

#include <string>

namespace huddle::cli {

/// A job's temporary directory, which only its user can enter. The destructor removes it.
class Workspace {
 public:
  Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() { remove(); }

  std::string socket(int node) const;
  std::string notify_socket(int node) const;
  std::string log(int node) const;
  std::string store_url() const;
  /// The folder's own name, which no other running job has.
  std::string name() const { return path_.substr(path_.rfind('/') + 1); }

  void remove() const noexcept;

 private:
  std::string path_;
};

}  // namespace huddle::cli

#pragma once

#include <string>
#include <vector>

#include "base/descriptor.h"

namespace huddle::harness {

/// Network namespaces that are joined by a bridge, each through its `eth0`, and have no addresses.
class Namespaces {
 public:
  /// It takes root, `ip` and `nft`.
  static bool are_possible();

  explicit Namespaces(int count);
  Namespaces(const Namespaces&) = delete;
  ~Namespaces();

  /// The start of a command that runs in one.
  std::vector<std::string> inside(int which) const;
  /// Moves this process into one.
  void enter(int which) const;
  /// A socket that gets every packet of this process's namespace, and never blocks.
  static Descriptor tap();
  /// Runs a shell command there, and expects it to succeed.
  void run(int which, const std::string& command) const;
  /// Silently drops what passes in or out of one and fits an nftables match, such as "tcp dport 5".
  void drop(int which, const std::string& match, const std::string& action = "drop") const;
  void heal() const;
  /// The one that `drop` expects it to have been given.
  static std::string address(int which);

 private:
  /// The last has the bridge.
  std::vector<std::string> names_;
};

}  // namespace huddle::harness

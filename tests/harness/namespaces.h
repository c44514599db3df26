#pragma once

#include <string>
#include <vector>

#include "base/descriptor.h"

namespace huddle::harness {

/// Network namespaces that stand in for machines. Each has an `eth0` with no address, and one
/// bridge connects them all.
class Namespaces {
 public:
  /// Whether this process can make namespaces with firewalls, which needs root, `ip` and `nft`.
  static bool are_possible();

  explicit Namespaces(int count);
  Namespaces(const Namespaces&) = delete;
  ~Namespaces();

  const std::string& name(int which) const { return names_.at(static_cast<std::size_t>(which)); }
  /// The words to put before a command, to run it in a namespace.
  std::vector<std::string> inside(int which) const;
  /// Moves this process into a namespace.
  void enter(int which) const;
  /// Opens a non-blocking socket that gets a copy of every packet in this process's namespace.
  static Descriptor tap();
  /// Runs a shell command in a namespace, and expects it to succeed.
  void run(int which, const std::string& command) const;
  /// Silently drops the packets to and from a namespace that fit an nftables match, such as "tcp
  /// dport 5". `action` may name another nftables verdict.
  void drop(int which, const std::string& match, const std::string& action = "drop") const;
  /// Removes all of the rules that `drop` has added.
  void heal() const;
  /// The IPv4 address that a namespace must be given for `drop` to recognise its packets.
  static std::string address(int which);

 private:
  /// The last namespace is an extra one that holds the bridge.
  std::vector<std::string> names_;
};

}  // namespace huddle::harness

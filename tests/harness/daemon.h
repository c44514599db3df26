#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tests/harness/process.h"
#include "tests/harness/temp_dir.h"

namespace huddle::harness {

std::string huddled_path();

/// The private daemons that ranks with this TMPDIR have started.
std::vector<pid_t> private_daemons(const TempDir& tmpdir);

/// Opens a blocking TCP connection to a port on 127.0.0.1.
Descriptor connect_to_loopback(std::uint16_t port);

/// A real huddled on free loopback ports. Unless the test has waited for its end, the destructor
/// stops it with SIGTERM and expects a clean exit.
class Daemon {
 public:
  /// `launcher` is put before the daemon's command line and must exec it, as `ip netns exec NAME`
  /// does.
  explicit Daemon(const std::vector<std::string>& more_arguments = {},
                  const std::vector<std::string>& launcher = {});
  ~Daemon();

  Process& process() { return process_; }
  pid_t pid() const { return process_.pid(); }
  std::string socket() const { return directory_ / "huddled.sock"; }
  /// Lets every user reach the socket.
  void open_to_all() const;
  std::uint16_t control_port() const { return control_port_; }
  std::uint16_t metrics_port() const { return metrics_port_; }

  /// Sends SIGTERM, and does not wait for the daemon to exit.
  void ask_to_stop();
  /// Sends a signal, waits for the daemon to exit, and returns its exit code. The signal 0 only
  /// waits.
  int end_with(int signal);

  /// Fetches /metrics, and returns the body of the response.
  std::string scrape() const;
  /// The sum of a metric's series that have all of `labels`, each written as `op="barrier"`. If
  /// there is no such series, the test fails.
  double metric(const std::string& name, const std::vector<std::string>& labels = {}) const;
  /// Like `metric`, but empty if there is no such series. Use it to wait for a series to appear, or
  /// to check that one is absent.
  std::optional<double> find_metric(const std::string& name,
                                    const std::vector<std::string>& labels = {}) const;

 private:
  std::vector<std::string> command(const std::vector<std::string>& more_arguments,
                                   std::vector<std::string> words) const;

  TempDir directory_;
  Process process_;
  std::uint16_t control_port_ = 0;
  std::uint16_t metrics_port_ = 0;
  bool was_asked_ = false;
  bool ended_ = false;
};

}  // namespace huddle::harness

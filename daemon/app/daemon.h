#pragma once

#include <optional>

#include "daemon/app/socket_interconnect.h"
#include "daemon/app/systemd.h"
#include "daemon/clients/clients.h"
#include "daemon/config/settings.h"
#include "daemon/jobs/record_writer.h"
#include "daemon/status/scrapes.h"

namespace huddle::daemon {

/// Owns all parts of the daemon, and runs the event loop.
class Daemon {
 public:
  /// When this returns, clients can connect. The process must have no other thread yet. `reread` is
  /// called at a SIGHUP, and returns the current settings or throws.
  Daemon(const Settings& settings, const std::optional<ClusterKey>& key, Accounts& accounts,
         std::function<Settings()> reread);

  /// Runs until SIGTERM or SIGINT. A private daemon runs until it has been idle for a while
  /// instead.
  void run();

 private:
  std::string listen(const std::optional<Settings::Port>& port);
  /// Returns why it cannot, if it cannot.
  std::optional<std::string> serve_metrics(Endpoint endpoint);
  void start_metrics(const Settings::Port& port);
  void on_signals();
  void on_idle();
  void reload();
  /// Runs the groups and the event loop until the condition holds.
  void serve(const auto& is_over);
  void drain();
  void stop();
  /// Runs only the event loop until the condition holds, for a second at most.
  void wind_down(const std::function<bool()>& is_over);

  /// The settings as they were at the start.
  const Settings settings_;
  const std::function<Settings()> reread_;
  Accounts& accounts_;
  std::chrono::milliseconds stop_timeout_;

  EventLoop loop_;
  Systemd systemd_;
  Descriptor signals_;
  Watch signal_watch_;
  Timer idle_;
  Timer retry_metrics_;
  bool stopping_ = false;
  bool is_draining_ = false;

  /// An eventfd that the workers' thread for long jobs signals when it has finished one.
  Descriptor job_done_;
  Watch job_watch_;

  metrics::Metrics metrics_;
  ScratchPool scratch_;
  Hardware hardware_;
  Workers workers_;
  const Identity identity_;
  SocketInterconnect interconnect_;
  Cluster cluster_;
  cuda::HelperClients gpus_;
  const Services services_;
  RecordWriter records_;
  std::optional<Groups> groups_;
  std::optional<Inspector> inspector_;
  std::optional<Scrapes> scrapes_;
  std::optional<Clients> clients_;
};

}  // namespace huddle::daemon

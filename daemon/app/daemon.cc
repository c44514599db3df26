#include "daemon/app/daemon.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/spinner.h"
#include "daemon/runtime/cpus.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdleExit = 2s;
constexpr auto kLongestStayForPeers = 2min;
constexpr auto kWindDownLimit = 1s;
constexpr auto kLongestStayForRecords = 3s;
constexpr auto kMetricsRetry = 500ms;

/// A scheduler warns a job with a signal of the user's choice, which it may send to all of the
/// job's processes. The ranks then need their daemon for a checkpoint, so no signal may kill it.
Descriptor catch_signals(bool belongs_to_a_job) {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t caught;
  sigemptyset(&caught);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&caught, signal);
  if (belongs_to_a_job) {
    sigfillset(&caught);
    for (const int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) sigdelset(&caught, signal);
  }
  pthread_sigmask(SIG_SETMASK, &caught, nullptr);
  return {signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), "cannot watch for signals"};
}

}  // namespace

Daemon::Daemon(const Settings& settings, const std::optional<ClusterKey>& key, Accounts& accounts,
               std::function<Settings()> reread)
    : settings_(settings),
      reread_(std::move(reread)),
      accounts_(accounts),
      stop_timeout_(settings.stop_timeout),
      systemd_(loop_, /*is_enabled=*/!settings.is_private),
      signals_(catch_signals(settings.is_private || settings.is_supervised)),
      signal_watch_(loop_, signals_.get(), EPOLLIN, [this](std::uint32_t) { on_signals(); }),
      idle_(loop_, [this] { on_idle(); }),
      retry_metrics_(loop_,
                     [this] {
                       if (serve_metrics(settings_.metrics->endpoint)) {
                         retry_metrics_.set_after(kMetricsRetry);
                       }
                     }),
      job_done_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"),
      job_watch_(loop_, job_done_.get(), EPOLLIN | EPOLLET,
                 [this](std::uint32_t) {
                   if (groups_) groups_->wake_all();
                 }),
      workers_(usable_cpus(), hardware_, [this] { eventfd_write(job_done_.get(), 1); }),
      interconnect_(
          loop_, scratch_,
          {identity_.id(), settings.timeouts, key, settings.transport, settings.io_threads}),
      cluster_(loop_, metrics_, interconnect_, identity_,
               {settings.rules, settings.timeouts, key ? key->fingerprint : Token(),
                settings.listen_on_demand, settings.transport}),
      gpus_(loop_, metrics_, settings.timeouts.first_contact()),
      services_{identity_, loop_,    cluster_, hardware_,         workers_,
                scratch_,  metrics_, gpus_,    settings.timeouts, settings.is_private},
      groups_(std::in_place, services_, &records_) {
  // This changes the environment, so it must precede the start of any thread.
  Descriptor listener = settings.is_private ? Descriptor() : Systemd::take_socket();
  hardware_.discover(/*in_background=*/settings.is_private);
  shm::DaemonStatus& fixed_status = inspector_.emplace(*groups_, cluster_, accounts).fixed_status;
  scrapes_.emplace(loop_, *inspector_, metrics_);
  if (settings.listen) cluster_.choose_transport();
  const std::string peers = listen(settings.listen);
  fixed_status.is_private = settings.is_private;
  fixed_status.metrics = "off";
  if (settings.metrics) start_metrics(*settings.metrics);

  const auto watch_for_idleness = [this] {
    const Time since = settings_.is_private ? clients_->idle_since() : kNever;
    idle_.set(since != kNever ? since + kIdleExit : since);
  };
  clients_.emplace(loop_, cluster_, *groups_, *inspector_, accounts, std::move(listener),
                   settings.socket, watch_for_idleness);
  watch_for_idleness();
  log::info("version ", shm::kRelease, " ready: socket=", clients_->path(), " listen=", peers,
            " metrics=", fixed_status.metrics,
            " cluster_key=", key ? key->fingerprint.hex().substr(0, 8) : "none");
  systemd_.tell_ready(fixed_status.metrics);
}

std::string Daemon::listen(const std::optional<Settings::Port>& port) {
  if (!port) return "off";
  try {
    return cluster_.listen(port->endpoint).text();
  } catch (const StatusError& error) {
    if (!port->is_default) throw StatusError(error.status, "--listen: " + error.message);
    // Peers learn the port from the store, so any will do.
    log::warn(error.message, "; using a free port instead");
    return cluster_.listen({port->endpoint.address, 0}).text();
  }
}

std::optional<std::string> Daemon::serve_metrics(Endpoint endpoint) {
  try {
    // The exporter does not say why it cannot listen, so the port is tried first.
    if (endpoint.port != 0) listen_on(endpoint);
    endpoint.port =
        metrics_.serve(endpoint.address == "::" ? concat("+", endpoint.port) : endpoint.text());
  } catch (const std::exception& error) {
    return error.what();
  }
  inspector_->fixed_status.metrics = endpoint.text();
  return std::nullopt;
}

void Daemon::start_metrics(const Settings::Port& port) {
  const std::optional<std::string> fault = serve_metrics(port.endpoint);
  if (!fault) return;
  if (settings_.is_private) {
    // A job must not fail for its metrics, and the port may be that of a job that has just ended.
    log::error("HUDDLE_METRICS: ", *fault, ". The job runs without metrics until that changes");
    retry_metrics_.set_after(kMetricsRetry);
  } else if (port.is_default) {
    log::warn(*fault, "; metrics are off. Choose a port with --metrics");
  } else {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "--metrics: " + *fault);
  }
}

void Daemon::on_signals() {
  signalfd_siginfo caught{};
  if (::read(signals_.get(), &caught, sizeof caught) != sizeof caught) return;
  if (caught.ssi_signo == SIGHUP && !is_draining_) return reload();
  const bool is_obeyed =
      settings_.is_supervised ? std::cmp_equal(caught.ssi_pid, getppid()) : !settings_.is_private;
  stopping_ |= is_obeyed && (caught.ssi_signo == SIGTERM || caught.ssi_signo == SIGINT);
}

// During a blip, only this daemon knows that its ranks have died or left. But it must not keep
// fixed ports from the next job.
void Daemon::on_idle() {
  const bool has_fixed_ports = settings_.listen_on_demand && settings_.listen_on_demand->port != 0;
  if (cluster_.owes_any_peer() && !has_fixed_ports &&
      Clock::now() < clients_->idle_since() + kLongestStayForPeers) {
    return idle_.set_after(250ms);
  }
  stopping_ = true;
}

void Daemon::reload() {
  systemd_.tell_reloading();
  try {
    const Settings wanted = reread_();
    accounts_.set_quotas(quotas_of(wanted));
    cluster_.set_rules(wanted.rules);
    std::optional<StatusError> unprotected;
    if (settings_.cluster_key.empty() && !wanted.cluster_key.empty()) {
      unprotected.emplace(HUDDLE_ERROR_MISMATCH,
                          "the daemon's configuration has gained a cluster key, but its traffic is "
                          "not encrypted until it is restarted");
    }
    cluster_.refuse_new_peers(std::move(unprotected));
    stop_timeout_ = wanted.stop_timeout;
    log::start(wanted.log_level);
    for (const std::string_view key : needing_restart(settings_, wanted)) {
      log::warn("the new ", key, " takes effect only at a restart");
    }
    metrics_.count_reload(/*is_taken=*/true);
    log::info("reloaded the configuration");
  } catch (const std::exception& error) {
    metrics_.count_reload(/*is_taken=*/false);
    log::error("kept the running settings: ", error.what());
  }
  systemd_.tell_ready(inspector_->fixed_status.metrics);
}

void Daemon::serve(const auto& is_over) {
  Spinner spinner;
  while (!is_over()) {
    const Time now = Clock::now();
    bool worked = interconnect_.deliver();
    worked |= groups_->poll(now, spinner.should_spin(now));
    worked |= interconnect_.flush();
    worked |= workers_.run_one_tile();
    worked |= loop_.dispatch(/*may_sleep=*/!worked && !groups_->any_awake() && !is_over() &&
                             interconnect_.prepare_to_sleep());
    if (!worked && groups_->any_awake()) spinner.yield(Clock::now());
  }
}

void Daemon::run() {
  serve([this] { return stopping_; });
  log::info("stopping");
  systemd_.tell_stopping();
  drain();
  stop();
}

void Daemon::drain() {
  is_draining_ = true;
  clients_->stop_listening();
  groups_->drain();
  // The drain ends early at the stop timeout, or at a second signal.
  stopping_ = false;
  Timer limit(loop_, [this] { stopping_ = true; });
  limit.set_after(stop_timeout_);
  // A call that ends in a lane does not wake the daemon, so the lanes are polled.
  Timer lane_poll(loop_, [&] {
    groups_->catch_up();
    lane_poll.set_after(10ms);
  });
  lane_poll.set_after(10ms);
  serve([this] { return stopping_ || groups_->have_all_ended(); });
}

void Daemon::stop() {
  groups_->stop();
  // The ranks are told of the failure only when the GPUs and the transport have released their
  // buffers.
  wind_down([this] { return !gpus_.is_working(); });
  wind_down([this] {
    groups_->poll(Clock::now(), /*linger=*/false);
    return !groups_->any_awake();
  });
  wind_down([this] { return !groups_->jobs().is_recording(); });
  clients_.reset();
  scrapes_.reset();
  loop_.dispatch(/*may_sleep=*/false);
  groups_.reset();
  cluster_.disconnect_all();

  // Calls that have succeeded here may still have data on its way to other nodes.
  interconnect_.wind_down();
  gpus_.stop_idle_helpers();
  wind_down([this] { return !interconnect_.has_links() && !gpus_.has_helpers(); });
  records_.flush(Clock::now() + kLongestStayForRecords);
}

void Daemon::wind_down(const std::function<bool()>& is_over) {
  bool out_of_time = false;
  Timer limit(loop_, [&] { out_of_time = true; });
  limit.set_after(kWindDownLimit);
  while (!is_over() && !out_of_time) {
    bool worked = interconnect_.deliver();
    worked |= interconnect_.flush();
    loop_.dispatch(/*may_sleep=*/!worked && !(groups_ && groups_->any_awake()) && !is_over() &&
                   interconnect_.prepare_to_sleep());
  }
}

}  // namespace huddle::daemon

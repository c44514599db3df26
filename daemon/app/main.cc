#include <malloc.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "daemon/app/cuda_helper.h"
#include "daemon/app/daemon.h"
#include "daemon/app/detach.h"
#include "daemon/config/config.h"
#include "daemon/net/fabric/provider.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

struct Flag {
  const char* name;
  const char* type;
  const char* help;
  void (*apply)(Settings&, const std::string&);
};

const std::array kFlags{
    Flag{"--socket", "PATH", "Where local processes connect (/run/huddle/huddled.sock)",
         [](Settings& settings, const std::string& path) { settings.socket = path; }},
    Flag{"--listen", "ADDR:PORT",
         "Where other daemons connect: control on PORT, data on PORT+1 (127.0.0.1:29600)",
         set_listen},
    Flag{"--metrics", "ADDR:PORT",
         "Where Prometheus scrapes /metrics, or \"off\" (127.0.0.1:29602)", set_metrics},
    Flag{"--cluster-key", "FILE", "The key that peers must hold, and that encrypts their traffic",
         set_cluster_key},
    Flag{"--peer-timeout", "SECONDS", "How long a call waits for a silent node (300)",
         set_peer_timeout},
    Flag{"--stop-timeout", "SECONDS", "How long a stop waits for calls in flight (5)",
         set_stop_timeout},
    Flag{"--transport", "NAME", "What carries tensors between nodes: auto, tcp or fabric (auto)",
         set_transport},
    Flag{"--io-threads", "COUNT", "Threads for bulk traffic between nodes, or auto (auto)",
         set_io_threads},
    Flag{"--log-level", "LEVEL", "debug, info, warn or error (info)", set_log_level},
};

void apply_flags(const CLI::App& app, Settings& settings) {
  for (const Flag& flag : kFlags) {
    try {
      if (app.count(flag.name) != 0) flag.apply(settings, app[flag.name]->as<std::string>());
    } catch (const StatusError& error) {
      throw StatusError(error.status, concat(flag.name, ": ", error.message));
    }
  }
}

void require_known_users(const Settings& settings) {
  if (!settings.unknown_users.empty()) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, settings.unknown_users.front());
  }
}

void raise_limit(int resource) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(resource, &limit);
}

void serve(const Settings& settings, const std::optional<ClusterKey>& key,
           std::function<Settings()> reread) {
  if (settings.is_private) {
    detach();
    if (chdir("/") != 0) throw system_error("cannot detach");
  }
  raise_limit(RLIMIT_NOFILE);
  raise_limit(RLIMIT_MEMLOCK);
  prepare_environment_for_libfabric();
  // malloc_trim gives back the top of only the main arena, and writing a record takes megabytes.
  mallopt(M_ARENA_MAX, 1);
  // This is never destroyed, because threads that close descriptors may hold charges until the
  // process ends.
  static auto* const accounts = new Accounts(quotas_of(settings));
  Daemon daemon(settings, key, *accounts, std::move(reread));
  if (settings.is_private) release_starter();
  daemon.run();
}

int run(int argc, char** argv) {
  if (argc == 5 && argv[1] == shm::kHelperFlag) {
    // Unlike the daemon, the CUDA helper lets the driver's exit handlers run.
    std::exit(
        run_cuda_helper(argv[2], static_cast<uid_t>(std::stoul(argv[3])), std::stoull(argv[4])));
  }
  std::string config;
  bool is_private = false;
  bool is_supervised = false;
  bool only_check = false;
  bool only_fingerprint = false;

  CLI::App app("Huddle's daemon: runs the collectives of this node's processes.", "huddled");
  app.set_version_flag("--version", concat("huddled ", shm::kRelease));
  app.add_option("--config", config, "A TOML file of settings, which flags override")
      ->type_name("FILE");
  for (const Flag& flag : kFlags)
    app.add_option(flag.name, flag.help)->type_name(flag.type)->expected(1);
  app.add_flag("--check-config", only_check, "Check the settings, and exit");
  // These hidden flags are only for libhuddle and the `huddle` command.
  app.add_flag("--supervised", is_supervised)->group("");
  app.add_flag("--private", is_private)->group("")->excludes("--check-config");
  app.add_flag("--print-key-fingerprint", only_fingerprint)->group("");
  CLI11_PARSE(app, argc, argv);

  const auto read_settings = [&] {
    Settings settings{.is_private = is_private, .is_supervised = is_supervised};
    if (app.count("--config") != 0) read_config(config, settings);
    settings.transport = named_transport().value_or(settings.transport);
    apply_flags(app, settings);
    if (is_private) {
      if (!settings.listen->is_default) settings.listen_on_demand = settings.listen->endpoint;
      // Several jobs may share a configuration, so only HUDDLE_LISTEN and HUDDLE_METRICS can fix
      // a port.
      if (settings.listen_on_demand && app.count("--listen") == 0)
        settings.listen_on_demand->port = 0;
      settings.listen.reset();
      if (app.count("--metrics") == 0) settings.metrics.reset();
      settings.log_level = log::Level::kError;
    }
    return settings;
  };
  const Settings settings = read_settings();
  std::optional<ClusterKey> key;
  if (!settings.cluster_key.empty()) key = ClusterKey::read(settings.cluster_key);
  if (only_fingerprint) {
    std::puts((key ? key->fingerprint : Token()).hex().c_str());
    return 0;
  }
  if (only_check) {
    require_known_users(settings);
    std::fputs(describe(settings).c_str(), stdout);
    return 0;
  }
  log::start(settings.log_level);
  for (const std::string& words : settings.unknown_users) log::warn(words);
  serve(settings, key, [&] {
    Settings wanted = read_settings();
    require_known_users(wanted);
    return wanted;
  });
  return 0;
}

}  // namespace
}  // namespace huddle::daemon

int main(int argc, char** argv) {
  // The guard lasts for the whole run, because ZeroMQ and the exporter open descriptors of their
  // own.
  const huddle::StandardStreamGuard guard;
  int code = 1;
  try {
    code = huddle::daemon::run(argc, argv);
  } catch (const std::exception& error) {
    huddle::daemon::log::fatal(error.what());
  }
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  // Exit handlers are skipped, because the metrics exporter's threads are still running.
  std::fflush(nullptr);
  _exit(code);
}

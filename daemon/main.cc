#include <CLI/CLI.hpp>
#include <cstdio>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#include "daemon/daemon.h"
#include "daemon/detach.h"
#include "daemon/log.h"

namespace huddle::daemon {
namespace {

Settings::Port parse_port(const char* flag, const std::string& text) {
  try {
    return {Endpoint::parse(text)};
  } catch (const shm::Error& error) {
    throw CLI::ValidationError(flag, error.message);
  }
}

void serve(const Settings& settings) {
  if (settings.is_private) detach();
  Daemon daemon(settings);
  if (settings.is_private) release_starter();
  daemon.run();
  // This fails, as it should, while another private daemon has its socket there.
  if (settings.is_private) rmdir(settings.socket.substr(0, settings.socket.rfind('/')).c_str());
}

int run(int argc, char** argv) {
  Settings settings;
  std::string level = "info";
  const std::map<std::string, log::Level> levels{{"debug", log::Level::kDebug},
                                                 {"info", log::Level::kInfo},
                                                 {"warn", log::Level::kWarn},
                                                 {"error", log::Level::kError}};

  CLI::App app("Huddle's daemon: runs the collectives of this node's processes.", "huddled");
  app.set_version_flag("--version", shm::concat("huddled ", shm::kRelease));
  app.add_option("--socket", settings.socket, "Where local processes connect")
      ->type_name("PATH")
      ->capture_default_str();
  app.add_option_function<std::string>(
         "--listen",
         [&](const std::string& text) { settings.listen = parse_port("--listen", text); },
         "Where other daemons connect: control on PORT, data on PORT+1. Port 0 finds a free pair")
      ->type_name("ADDR:PORT")
      ->default_str(settings.listen->endpoint.text());
  app.add_option_function<std::string>(
         "--metrics",
         [&](const std::string& text) {
           settings.metrics.reset();
           if (text != "off") settings.metrics = parse_port("--metrics", text);
         },
         "Where Prometheus scrapes /metrics, or \"off\"")
      ->type_name("ADDR:PORT")
      ->default_str(settings.metrics->endpoint.text());
  app.add_option("--log-level", level, "The least that is logged, on standard error")
      ->check(CLI::IsMember(levels))
      ->capture_default_str();
  // For libhuddle alone.
  app.add_flag("--private", settings.is_private)->group("");
  CLI11_PARSE(app, argc, argv);

  if (settings.is_private) {
    settings.listen.reset();
    settings.metrics.reset();
    level = "error";
  }
  log::start(levels.at(level));
  serve(settings);
  return 0;
}

}  // namespace
}  // namespace huddle::daemon

int main(int argc, char** argv) {
  int code = 1;
  try {
    code = huddle::daemon::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "huddled: %s\n", error.what());
  }
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  // The metrics exporter's threads are still running.
  std::fflush(nullptr);
  _exit(code);
}

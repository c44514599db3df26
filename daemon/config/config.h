#pragma once

#include <string>

#include "daemon/config/settings.h"

namespace huddle::daemon {

/// Applies a TOML file to `settings`. If the file has a mistake, throws with its path and line.
void read_config(const std::string& path, Settings& settings);

/// The settings as a configuration file, with every value spelt out.
std::string describe(const Settings& settings);

// Setters for the settings that also have command-line flags. Each throws if the text is invalid.

void set_listen(Settings& settings, const std::string& text);
void set_metrics(Settings& settings, const std::string& text);
void set_cluster_key(Settings& settings, const std::string& path);
void set_peer_timeout(Settings& settings, const std::string& text);
void set_stop_timeout(Settings& settings, const std::string& text);
void set_transport(Settings& settings, const std::string& text);
void set_io_threads(Settings& settings, const std::string& text);
void set_log_level(Settings& settings, const std::string& text);

}  // namespace huddle::daemon

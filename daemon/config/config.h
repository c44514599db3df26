#pragma once

#include <string>

#include "daemon/config/settings.h"

namespace huddle::daemon {

/// Changes the settings that a TOML file gives. A mistake is thrown with its file and line.
void read_config(const std::string& path, Settings& settings);

/// The settings as a configuration file, with every value spelt out.
std::string describe(const Settings& settings);

// Settings that flags give too. These throw what is wrong with the text.

void set_listen(Settings& settings, const std::string& text);
void set_metrics(Settings& settings, const std::string& text);
void set_cluster_key(Settings& settings, const std::string& path);
void set_peer_timeout(Settings& settings, const std::string& text);
void set_stop_timeout(Settings& settings, const std::string& text);
void set_log_level(Settings& settings, const std::string& text);

}  // namespace huddle::daemon

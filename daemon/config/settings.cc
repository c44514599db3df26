#include "daemon/config/settings.h"

#include "base/machine.h"
#include "daemon/runtime/fd_budget.h"

namespace huddle::daemon {
namespace {

Quota with(Quota quota, const Settings::QuotaTable& quota_table) {
  for (std::size_t i = 0; i < quota_table.quotas.size(); ++i) {
    quota.quotas[i] = quota_table.quotas[i].value_or(quota.quotas[i]);
  }
  quota.weight = quota_table.weight.value_or(quota.weight);
  return quota;
}

}  // namespace

Quotas quotas_of(const Settings& settings) {
  Quota standard;
  // A private daemon serves only one user, so it needs no default quotas.
  if (!settings.is_private) {
    standard[Resource::kMemory] = total_memory();
    standard[Resource::kGroups] = 8192;
    standard[Resource::kCalls] = 1 << 22;
    // A connection takes two descriptors, so this leaves half of all descriptors to other users.
    standard[Resource::kConnections] = descriptor_limit() / 4;
  }
  Quotas all{with(standard, settings.everyone)};
  for (const auto& [uid, user] : settings.users)
    all.users[uid] = with(all.everyone, user.quota_table);
  return all;
}

std::vector<std::string_view> needing_restart(const Settings& running, const Settings& wanted) {
  const auto text = [](const auto& port) { return port ? port->endpoint.text() : ""; };
  std::vector<std::string_view> keys;
  if (running.socket != wanted.socket) keys.emplace_back("socket");
  if (text(running.listen) != text(wanted.listen)) keys.emplace_back("listen");
  if (text(running.metrics) != text(wanted.metrics)) keys.emplace_back("metrics");
  if (running.cluster_key != wanted.cluster_key) keys.emplace_back("cluster_key");
  if (running.timeouts.peer != wanted.timeouts.peer) keys.emplace_back("peer_timeout");
  if (running.transport != wanted.transport) keys.emplace_back("transport");
  if (running.io_threads != wanted.io_threads) keys.emplace_back("io_threads");
  return keys;
}

}  // namespace huddle::daemon

#include "libclient/stores/remote_store.h"

namespace huddle::client {
namespace {

using std::chrono::seconds;

constexpr std::size_t kMaxIdleConnections = 4;

Duration silence_limit_for(std::int64_t timeout_ms) {
  if (timeout_ms < 0) return seconds(30);
  return std::chrono::milliseconds(std::clamp<std::int64_t>(timeout_ms, 5'000, 30'000));
}

}  // namespace

RemoteStore::RemoteStore(StoreUrl url, std::int64_t timeout_ms, Hangup hangup)
    : url_(std::move(url)),
      timeout_ms_(timeout_ms),
      silence_limit_(silence_limit_for(timeout_ms)),
      hangup_(hangup) {}

void RemoteStore::connect(Time deadline, const std::function<void()>& check) {
  std::vector<SocketAddress> addresses;
  std::string last_error;
  Time next_lookup;
  Backoff backoff;
  do {
    check();
    try {
      // A name may appear or change while its machine starts, so look it up again. Do so only once
      // a second, because every rank is asking.
      if (Clock::now() >= next_lookup) {
        next_lookup = Clock::now() + seconds(1);
        addresses = resolve_store(url_.host, url_.port);
      }
      if (addresses.empty()) continue;
      return_to_pool(
          dial(addresses, std::clamp<Duration>(deadline - Clock::now(), seconds(1), seconds(5))));
      return;
    } catch (const StoreLost& loss) {
      last_error = loss.message;
    } catch (const StatusError& error) {
      throw explain(error);
    }
  } while (backoff.pause(deadline));
  throw timeout_error(timeout_ms_, concat("no store answers at ", url(), " (", last_error, ")"),
                      kNobody);
}

void RemoteStore::round_trip(Time deadline, const std::function<void(StoreConnection&)>& transact) {
  try {
    // After any failure the connection is dropped, as an answer may still be on its way.
    std::unique_ptr<StoreConnection> connection = take_connection();
    connection->set_deadline(
        deadline == kNever ? deadline : std::max(deadline, Clock::now()) + silence_limit_);
    transact(*connection);
    return_to_pool(std::move(connection));
  } catch (const StoreLost& loss) {
    const std::lock_guard lock(mutex_);
    idle_.clear();
    throw StoreLost(concat("lost the store at ", url(), ": ", loss.message), loss.is_silence);
  } catch (const StatusError& error) {
    throw explain(error);
  }
}

std::unique_ptr<StoreConnection> RemoteStore::dial(const std::vector<SocketAddress>& addresses,
                                                   Duration limit) const {
  for (std::size_t i = 0;; ++i) {
    try {
      auto connection =
          std::make_unique<StoreConnection>(addresses[i], Clock::now() + limit, silence_limit_);
      handshake(*connection);
      return connection;
    } catch (const StoreLost&) {
      if (i + 1 == addresses.size()) throw;
    }
  }
}

std::unique_ptr<StoreConnection> RemoteStore::take_connection() {
  {
    const std::lock_guard lock(mutex_);
    while (!idle_.empty()) {
      std::unique_ptr<StoreConnection> connection = std::move(idle_.back());
      idle_.pop_back();
      if (hangup_ == Hangup::kLosesKeys || !connection->closed()) return connection;
    }
  }
  return dial(resolve_store(url_.host, url_.port), silence_limit_);
}

void RemoteStore::return_to_pool(std::unique_ptr<StoreConnection> connection) {
  const std::lock_guard lock(mutex_);
  if (idle_.size() < kMaxIdleConnections) idle_.push_back(std::move(connection));
}

StatusError RemoteStore::explain(const StatusError& error) const {
  return {error.status, concat("cannot use the store at ", url(), ": ", error.message)};
}

}  // namespace huddle::client

#include "libclient/stores/redis_store.h"

#include <charconv>

namespace huddle::client {
namespace {

/// Redis's own limit on a string.
constexpr std::int64_t kMaxValueBytes = std::int64_t{512} << 20;

std::string command(std::initializer_list<std::string_view> arguments) {
  std::string bytes = concat("*", arguments.size(), "\r\n");
  for (const std::string_view word : arguments)
    bytes += concat("$", word.size(), "\r\n", word, "\r\n");
  return bytes;
}

[[noreturn]] void reject_server() {
  throw StatusError(HUDDLE_ERROR_STORE, "what listens there is not Redis");
}

/// Reads one RESP 2 reply, and returns its text if it is a bulk string. An array's elements are
/// read only for their errors.
std::optional<std::string> read_reply(StoreConnection& connection, bool nested = false) {
  const std::string head = connection.read_line();
  if (head.starts_with('+') || head.starts_with(':')) return std::nullopt;
  // The server is up, but still reading its data.
  if (head.starts_with("-LOADING")) throw StoreLost("Redis is still loading");
  if (head.starts_with('-')) {
    throw StatusError(HUDDLE_ERROR_STORE, "Redis said " + quote(head.substr(1)));
  }

  const bool is_array = head.starts_with('*') && !nested;
  if (!is_array && !head.starts_with('$')) reject_server();
  std::int64_t size = 0;
  const auto parsed = std::from_chars(head.data() + 1, head.data() + head.size(), size);
  if (parsed.ec != std::errc() || size > kMaxValueBytes) reject_server();
  if (size < 0) return std::nullopt;
  if (is_array) {
    while (size-- > 0) read_reply(connection, /*nested=*/true);
    return std::nullopt;
  }
  std::string value = connection.read(static_cast<std::size_t>(size));
  connection.read(2);
  return value;
}

std::optional<std::string> ask(StoreConnection& connection,
                               std::initializer_list<std::string_view> arguments) {
  connection.write(command(arguments));
  return read_reply(connection);
}

}  // namespace

void RedisStore::set(const std::string& key, const std::string& value) {
  round_trip({}, [&](StoreConnection& connection) {
    connection.write(command({"MULTI"}) + command({"DEL", key}) + command({"RPUSH", key, value}) +
                     command({"EXEC"}));
    for (int reply = 0; reply < 4; ++reply) read_reply(connection);
  });
}

std::optional<std::string> RedisStore::wait_get(const std::string& key, Time deadline) {
  std::optional<std::string> value;
  round_trip(deadline, [&](StoreConnection& connection) {
    const std::int64_t timeout_ms = timeout_until(deadline);
    // Redis rounds down to milliseconds, and takes 0 for no limit.
    const double seconds = timeout_ms < 0 ? 0 : (static_cast<double>(timeout_ms) + 1.5) / 1000;
    value = timeout_ms == 0 ? ask(connection, {"LINDEX", key, "0"})
                            : ask(connection, {"BRPOPLPUSH", key, key, concat(seconds)});
  });
  return value;
}

void RedisStore::remove(const std::string& key) {
  round_trip({}, [&](StoreConnection& connection) { ask(connection, {"DEL", key}); });
}

void RedisStore::handshake(StoreConnection& connection) const {
  if (!url_.user.empty() || !url_.password.empty()) {
    connection.write(url_.user.empty() ? command({"AUTH", url_.password})
                                       : command({"AUTH", url_.user, url_.password}));
    // Do not quote the server's error, which may repeat the command and so the password.
    if (connection.read_line() != "+OK") {
      throw StatusError(HUDDLE_ERROR_STORE, "Redis refused the user or the password");
    }
  }
  if (url_.database != 0) ask(connection, {"SELECT", concat(url_.database)});
  ask(connection, {"PING"});
}

}  // namespace huddle::client

#include "libclient/stores/tcp_store.h"

#include "libclient/stores/tcp_protocol.h"

namespace huddle::client {
namespace {

[[noreturn]] void reject_foreign_server() {
  throw StatusError(HUDDLE_ERROR_STORE,
                    "what listens there is not a Huddle store. Name a free port in HUDDLE_STORE");
}

std::optional<std::string> read_answer(StoreConnection& connection) {
  const auto length = decode<tcp::FrameLength>(connection.read(sizeof(tcp::FrameLength)));
  if (length > tcp::kMaxFrameBytes) reject_foreign_server();
  auto reply = decode<tcp::Reply>(connection.read(length));
  if (const auto* refusal = std::get_if<StatusError>(&reply)) throw StatusError(*refusal);
  return std::get<1>(std::move(reply));
}

}  // namespace

void TcpStore::set(const std::string& key, const std::string& value) {
  ask({tcp::Verb::kSet, key, value});
}

std::optional<std::string> TcpStore::wait_get(const std::string& key, Time deadline) {
  return ask({tcp::Verb::kWaitGet, key, "", timeout_until(deadline)}, deadline);
}

void TcpStore::remove(const std::string& key) { ask({tcp::Verb::kRemove, key}); }

void TcpStore::handshake(StoreConnection& connection) const {
  connection.write(std::string(tcp::kMagic) + tcp::kProtocol);
  if (connection.read(tcp::kMagic.size()) != tcp::kMagic) reject_foreign_server();
  read_answer(connection);
}

std::optional<std::string> TcpStore::ask(const tcp::Request& request, Time deadline) {
  tcp::check_sizes(request.key, request.value);
  std::optional<std::string> value;
  round_trip(deadline, [&](StoreConnection& connection) {
    connection.write(tcp::frame(request));
    value = read_answer(connection);
  });
  return value;
}

}  // namespace huddle::client

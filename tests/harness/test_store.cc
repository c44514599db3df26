#include "tests/harness/test_store.h"

#include <netinet/in.h>

#include <cstring>

namespace huddle::harness {
namespace {

struct Forwarder {
  Store inner;
  CallbackCounts* counts;
};

huddle_store* count_call(void* context, const char* key) {
  const auto* forwarder = static_cast<Forwarder*>(context);
  if (forwarder->counts != nullptr) {
    ++forwarder->counts->calls;
    forwarder->counts->on_key(key);
  }
  return forwarder->inner.handle();
}

sockaddr_in loopback(std::uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

bool listens(std::uint16_t port) {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in address = loopback(port);
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

}  // namespace

// While this socket is bound but not listening, only a server that asks for its very port with
// SO_REUSEADDR can get that port.
ReservedPort::ReservedPort(std::uint16_t wanted)
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot open a socket") {
  sockaddr_in address = loopback(wanted);
  socklen_t size = sizeof address;
  if (bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), size) != 0) return;
  const int yes = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  getsockname(socket_.get(), reinterpret_cast<sockaddr*>(&address), &size);
  number_ = ntohs(address.sin_port);
}

void ReservedPort::occupy() const { ASSERT_EQ(listen(socket_.get(), 16), 0); }

bool has_program(const std::string& name) {
  return Process(std::vector<std::string>{"sh", "-c", "command -v " + name}).wait() == 0;
}

bool has_ipv6_loopback() {
  const Descriptor probe(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  return bind(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

Store through_callbacks(const Store& inner, CallbackCounts* counts, bool removes) {
  huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
  callbacks.context = new Forwarder{inner, counts};
  callbacks.set = [](void* context, const char* key, const void* value, std::size_t size) {
    return huddle_store_set(count_call(context, key), key, value, size);
  };
  callbacks.wait_get = [](void* context, const char* key, std::int64_t timeout_ms, void** value,
                          std::size_t* size) {
    return huddle_store_wait_get(count_call(context, key), key, timeout_ms, value, size);
  };
  if (removes) {
    callbacks.remove = [](void* context, const char* key) {
      return huddle_store_remove(count_call(context, key), key);
    };
  }
  callbacks.last_error = [](void* /*context*/) { return huddle_last_error(); };
  callbacks.destroy = [](void* context) {
    const std::unique_ptr<Forwarder> forwarder(static_cast<Forwarder*>(context));
    if (forwarder->counts != nullptr) ++forwarder->counts->destructions;
  };
  return Store::from_callbacks(callbacks);
}

std::string store_kind_name(const testing::TestParamInfo<StoreKind>& info) {
  constexpr const char* kNames[] = {"File", "Tcp", "Redis", "Prefix", "Callbacks"};
  return kNames[static_cast<int>(info.param)];
}

TestStore::TestStore(StoreKind kind, std::vector<std::string> redis_arguments)
    : kind_(kind), redis_arguments_(std::move(redis_arguments)) {
  if (kind == StoreKind::kTcp || kind == StoreKind::kRedis) start();
}

void TestStore::start() {
  if (kind_ == StoreKind::kTcp) {
    Milestone hosting;
    server_.emplace([&] {
      const Store store = Store::host(url());
      hosting.reach();
      for (;;) pause();
    });
    // Wait until this server has started. Whatever listens on the port might be another one.
    hosting.await();
  } else {
    std::vector<std::string> command{"redis-server",    "--bind",       "127.0.0.1",
                                     "--port",          concat(port()), "--dir",
                                     directory_.path(), "--save",       ""};
    command.insert(command.end(), redis_arguments_.begin(), redis_arguments_.end());
    server_.emplace(command);
  }
  if (!eventually([this] { return !server_->running() || listens(port()); }) ||
      !server_->running()) {
    throw std::runtime_error("the store's server did not start: " + server_->output());
  }
}

std::string TestStore::url() const {
  if (kind_ == StoreKind::kTcp) return port_.url();
  return kind_ == StoreKind::kRedis ? port_.url("redis") : "file://" + directory_.path();
}

Store TestStore::open() const {
  Store store = Store::open(url(), kWaitTimeout);
  if (kind_ == StoreKind::kPrefix) return store.with_prefix("job");
  return kind_ == StoreKind::kCallbacks ? through_callbacks(store) : store;
}

std::string expect_error(huddle_status status, const std::string& pattern,
                         const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    EXPECT_STREQ(huddle_status_name(error.status()), huddle_status_name(status)) << error.what();
    EXPECT_THAT(error.what(), testing::ContainsRegex(pattern));
    return error.what();
  }
  ADD_FAILURE() << "no error like " << pattern;
  return "";
}

}  // namespace huddle::harness

// Tests of the stores that have a server: TCP and Redis.
#include <poll.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "base/unix_channel.h"
#include "libclient/stores/address.h"
#include "libclient/stores/tcp_protocol.h"
#include "tests/harness/test_store.h"

namespace huddle::harness {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

void send_bytes(const Descriptor& socket, const std::string& bytes) {
  ASSERT_EQ(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

/// Waits for some bytes and returns them. The result is empty once the other end has hung up.
std::string receive_bytes(const Descriptor& socket) {
  EXPECT_TRUE(await(socket.get(), POLLIN, Clock::now() + kWaitTimeout));
  std::string bytes(65536, '\0');
  bytes.resize(std::max<ssize_t>(0, recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT)));
  return bytes;
}

Descriptor introduced_client(std::uint16_t port) {
  Descriptor socket = connect_to_loopback(port);
  send_bytes(socket, std::string(client::tcp::kMagic) + client::tcp::kProtocol);
  EXPECT_THAT(receive_bytes(socket), testing::StartsWith("huddle-store"));
  return socket;
}

std::string ask_redis(const TestStore& backend, const std::string& command) {
  const Descriptor socket = connect_to_loopback(backend.port());
  send_bytes(socket, command + "\r\n");
  return receive_bytes(socket);
}

void limit_descriptors(pid_t pid, rlim_t count) {
  const rlimit limit{count, count};
  ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, &limit, nullptr), 0);
}

class EveryServer : public testing::TestWithParam<StoreKind> {
 protected:
  TestStore backend_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, EveryServer, testing::Values(StoreKind::kTcp, StoreKind::kRedis),
                         store_kind_name);

TEST_P(EveryServer, ItsDeathEndsAWaitAndTheHandleWorksAfterARestart) {
  const Store store = backend_.open();
  Milestone waiting;
  std::jthread waiter([&] {
    waiting.reach();
    expect_error(HUDDLE_ERROR_STORE, "lost the store at " + backend_.url(),
                 [&] { store.wait_get("never", -1ms); });
  });
  waiting.await();
  // After this round trip, the wait has usually reached the server. The test must pass in either
  // order.
  store.set("key", "lost");
  backend_.kill();
  waiter.join();
  expect_error(HUDDLE_ERROR_STORE, "Connection refused", [&] { store.set("key", "value"); });
  backend_.start();
  store.set("key", "value");
  EXPECT_EQ(store.wait_get("key", kAtOnce), "value");
}

TEST_P(EveryServer, OpeningWaitsForItOrNamesTheAddress) {
  backend_.kill();
  Milestone refused;
  Process client([&] {
    expect_error(HUDDLE_ERROR_TIMEOUT,
                 "after 0.1 s: no store answers at " + backend_.url() + " .Connection refused",
                 [&] { Store::open(backend_.url(), 100ms); });
    refused.reach();
    backend_.open().set("key", "value");
  });
  refused.await();
  backend_.start();
  EXPECT_EQ(client.wait(), 0);
}

TEST_P(EveryServer, AFrozenOneIsGivenUpOn) {
  backend_.server().freeze();
  expect_error(HUDDLE_ERROR_TIMEOUT, "it is silent", [&] { Store::open(backend_.url(), 100ms); });
}

TEST(TcpStore, AServerThatFreezesLaterIsGivenUpOn) {
  TestStore backend(StoreKind::kTcp);
  const Store store = Store::open(backend.url(), 5s);
  backend.server().freeze();
  expect_error(HUDDLE_ERROR_STORE, "it is silent", [&] { store.set("key", "value"); });
}

TEST(TcpStore, PortZeroGivesAUrlThatOthersCanOpen) {
  std::vector<std::string> hosts{"127.0.0.1", "localhost"};
  if (has_ipv6_loopback()) hosts.emplace_back("[::1]");
  for (const std::string& host : hosts) {
    const Store hosted = Store::host("tcp://" + host + ":0");
    EXPECT_THAT(hosted.url(), testing::StartsWith("tcp://" + host + ":"));
    const Store remote = Store::open(hosted.url(), kWaitTimeout);
    const std::jthread echo(
        [&] { remote.set("pong", remote.wait_get("ping", kWaitTimeout).value()); });
    hosted.set("ping", host);
    EXPECT_EQ(hosted.wait_get("pong", -1ms), host);
  }
}

TEST(TcpStore, OnlyANameThatHidesTheMachinesAddressListensEverywhere) {
  const auto listening = [](const char* host, const char* resolves_to) {
    return client::listening_addresses(host, client::resolve_store(resolves_to, 7));
  };
  EXPECT_EQ(listening("127.0.1.1", "127.0.1.1"), client::resolve_store("127.0.1.1", 7));
  EXPECT_EQ(listening("::1", "::1"), client::resolve_store("::1", 7));
  EXPECT_EQ(listening("LocalHost", "127.0.0.1"), client::resolve_store("127.0.0.1", 7));
  EXPECT_EQ(listening("node-a", "192.0.2.1"), client::resolve_store("192.0.2.1", 7));
  EXPECT_EQ(listening("node-a", "127.0.1.1"), (std::vector{client::resolve_store("0.0.0.0", 7)[0],
                                                           client::resolve_store("::", 7)[0]}));
}

TEST(TcpStore, ALoopbackAddressIsAllThatItListensOn) {
  const ReservedPort port;
  const Store hosted = Store::host(port.url());
  expect_error(HUDDLE_ERROR_TIMEOUT, "Connection refused",
               [&] { Store::open(concat("tcp://127.0.0.2:", port.number()), kAtOnce); });
}

TEST(TcpStore, StrangersAreDroppedAndSilentOnesHarmNothing) {
  TestStore backend(StoreKind::kTcp);
  const Store store = backend.open();
  const Descriptor silent = connect_to_loopback(backend.port());
  const Descriptor halting = introduced_client(backend.port());
  send_bytes(halting, std::string("\x10\0\0\0\0", 5));

  const Descriptor browser = connect_to_loopback(backend.port());
  send_bytes(browser, "GET / HTTP/1.0\r\n\r\n");
  EXPECT_EQ(receive_bytes(browser), "");
  for (const std::string& nonsense :
       {std::string(4, '\xff'), client::tcp::frame(std::uint8_t{0}),
        client::tcp::frame(client::tcp::Request{client::tcp::Verb{9}})}) {
    const Descriptor socket = introduced_client(backend.port());
    send_bytes(socket, nonsense);
    EXPECT_EQ(receive_bytes(socket), "");
  }
  store.set("key", "value");
  EXPECT_EQ(store.wait_get("key", kAtOnce), "value");
}

TEST(TcpStore, AClientOfAnotherProtocolIsToldBoth) {
  const TestStore backend(StoreKind::kTcp);
  const Descriptor socket = connect_to_loopback(backend.port());
  send_bytes(socket, concat(client::tcp::kMagic, "\x63"));
  EXPECT_THAT(receive_bytes(socket),
              HasSubstr("(store protocol 1), but this process has protocol 99"));
}

TEST(TcpStore, AnOverlongKeyIsRefusedWithTheLimit) {
  const TestStore backend(StoreKind::kTcp);
  expect_error(HUDDLE_ERROR_ARGUMENT, "5000 bytes.*limits are 4096",
               [&] { backend.open().set(std::string(5000, 'k'), ""); });
}

TEST(TcpStore, OneSetWakesThousandsOfClients) {
  constexpr std::size_t kClients = 3000;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < kClients + 100) GTEST_SKIP() << "the descriptor limit is too low";
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  const TestStore backend(StoreKind::kTcp);
  std::vector<Descriptor> clients(kClients);
  for (auto& socket : clients) {
    socket = introduced_client(backend.port());
    send_bytes(socket,
               client::tcp::frame(client::tcp::Request{client::tcp::Verb::kWaitGet, "go", "", -1}));
  }
  backend.open().set("go", "now");
  for (const auto& socket : clients) ASSERT_THAT(receive_bytes(socket), testing::EndsWith("now"));
}

TEST(TcpStore, AtTheDescriptorLimitStrangersMakeRoomAndThenClientsAreTold) {
  TestStore backend(StoreKind::kTcp);
  limit_descriptors(backend.server().pid(), 100);
  std::vector<Descriptor> strangers(150);
  for (auto& socket : strangers) socket = connect_to_loopback(backend.port());
  std::vector<Store> clients;
  expect_error(HUDDLE_ERROR_QUOTA, "no more fit in its 100 descriptors; raise `ulimit -n`", [&] {
    while (clients.size() < 100) clients.push_back(backend.open());
  });
  ASSERT_GT(clients.size(), 40);
  clients.front().set("key", "value");
  EXPECT_EQ(clients.back().wait_get("key", kAtOnce), "value");
}

TEST(TcpStore, AForkedChildHoldsNoneOfItsDescriptors) {
  const std::size_t before = open_descriptors(getpid());
  const Store hosted = Store::host("tcp://127.0.0.1:0");
  const Store remote = Store::open(hosted.url(), kWaitTimeout);
  EXPECT_EQ(Process([&] { EXPECT_EQ(open_descriptors(getpid()), before); }).wait(), 0);
  remote.set("key", "value");
  EXPECT_EQ(hosted.wait_get("key", kAtOnce), "value");
}

TEST(TcpStore, ItsThreadTakesNoSignals) {
  const Store hosted = Store::host("tcp://127.0.0.1:0");
  // The thread has started once it answers.
  Store::open(hosted.url(), kWaitTimeout);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  kill(getpid(), SIGUSR1);
  const timespec timeout{.tv_sec = kWaitTimeout.count()};
  EXPECT_EQ(sigtimedwait(&signals, nullptr, &timeout), SIGUSR1);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

TEST(RedisStore, AWaitIsOneBlockingCommand) {
  const TestStore backend(StoreKind::kRedis);
  const Store store = backend.open();
  std::jthread waiter([&] { EXPECT_EQ(store.wait_get("key", kWaitTimeout), "value"); });
  EXPECT_TRUE(eventually([&] {
    return ask_redis(backend, "INFO clients").find("blocked_clients:1") != std::string::npos;
  }));
  store.set("key", "value");
  waiter.join();
  const std::string statistics = ask_redis(backend, "INFO commandstats");
  EXPECT_THAT(statistics, HasSubstr("cmdstat_brpoplpush:calls=1,"));
  EXPECT_THAT(statistics, testing::Not(HasSubstr("lindex")));
}

TEST(RedisStore, TheUrlGivesUserPasswordAndDatabaseAndNoPasswordIsShown) {
  const TestStore backend(StoreKind::kRedis, {"--requirepass", "open@sesame", "--user", "ann", "on",
                                              ">sesame", "~*", "+@all"});
  const auto open = [&](const char* login, const char* database) {
    return Store::open(concat("redis://", login, "localhost:", backend.port(), database),
                       kWaitTimeout);
  };
  const Store store = open(":open%40sesame@", "/3");
  EXPECT_EQ(store.url(), concat("redis://localhost:", backend.port(), "/3"));
  store.set("key", "value");
  EXPECT_EQ(open("ann:sesame@", "/3").wait_get("key", kAtOnce), "value");
  EXPECT_EQ(open("ann:sesame@", "").wait_get("key", kAtOnce), std::nullopt);

  expect_error(HUDDLE_ERROR_STORE, "NOAUTH", [&] { open("", ""); });
  expect_error(HUDDLE_ERROR_STORE, "out of range", [&] { open("ann:sesame@", "/99"); });
  const std::string words = expect_error(HUDDLE_ERROR_STORE, "refused the user or the password",
                                         [&] { open("ann:sesame2@", ""); });
  EXPECT_THAT(words, testing::Not(HasSubstr("sesame")));
}

TEST(RedisStore, ConnectionsClosedWhileIdleAreReplacedUnseen) {
  const TestStore backend(StoreKind::kRedis);
  const Store store = backend.open();
  store.set("key", "value");
  EXPECT_THAT(ask_redis(backend, "CLIENT KILL TYPE normal"), testing::StartsWith(":"));
  EXPECT_EQ(store.wait_get("key", kAtOnce), "value");
}

TEST(RedisStore, AKeyOfAnotherTypeIsAnErrorInRedissWords) {
  const TestStore backend(StoreKind::kRedis);
  EXPECT_EQ(ask_redis(backend, "SET key text"), "+OK\r\n");
  expect_error(HUDDLE_ERROR_STORE, "WRONGTYPE",
               [&] { backend.open().wait_get("key", kWaitTimeout); });
}

}  // namespace
}  // namespace huddle::harness

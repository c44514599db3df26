// The stores that have a server: TCP and Redis.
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

void say(const Descriptor& socket, const std::string& bytes) {
  ASSERT_EQ(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

/// Empty once the other end has hung up.
std::string hear(const Descriptor& socket) {
  EXPECT_TRUE(await(socket.get(), POLLIN, Clock::now() + kPatience));
  std::string bytes(65536, '\0');
  bytes.resize(std::max<ssize_t>(0, recv(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT)));
  return bytes;
}

Descriptor introduced_client(std::uint16_t port) {
  Descriptor socket = connect_to_loopback(port);
  say(socket, std::string(client::tcp::kMagic) + client::tcp::kProtocol);
  EXPECT_THAT(hear(socket), testing::StartsWith("huddle-store"));
  return socket;
}

std::string ask_redis(const Venue& venue, const std::string& command) {
  const Descriptor socket = connect_to_loopback(venue.port());
  say(socket, command + "\r\n");
  return hear(socket);
}

void limit_descriptors(pid_t pid, rlim_t count) {
  const rlimit limit{count, count};
  ASSERT_EQ(prlimit(pid, RLIMIT_NOFILE, &limit, nullptr), 0);
}

class EveryServer : public testing::TestWithParam<Kind> {
 protected:
  Venue venue_{GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, EveryServer, testing::Values(Kind::kTcp, Kind::kRedis), name_of);

TEST_P(EveryServer, ItsDeathEndsAWaitAndTheHandleWorksAfterARestart) {
  const Store store = venue_.open();
  Milestone waiting;
  std::jthread waiter([&] {
    waiting.reach();
    expect_error(HUDDLE_ERROR_STORE, "lost the store at " + venue_.url(),
                 [&] { store.wait_get("never", -1ms); });
  });
  waiting.await();
  // A round trip, by which time the wait has usually reached the server. Either order must work.
  store.set("key", "lost");
  venue_.kill();
  waiter.join();
  expect_error(HUDDLE_ERROR_STORE, "Connection refused", [&] { store.set("key", "value"); });
  venue_.start();
  store.set("key", "value");
  EXPECT_EQ(store.wait_get("key", kAtOnce), "value");
}

TEST_P(EveryServer, OpeningWaitsForItOrNamesTheAddress) {
  venue_.kill();
  Milestone refused;
  Process client([&] {
    expect_error(HUDDLE_ERROR_TIMEOUT,
                 "after 0.1 s: no store answers at " + venue_.url() + " .Connection refused",
                 [&] { Store::open(venue_.url(), 100ms); });
    refused.reach();
    venue_.open().set("key", "value");
  });
  refused.await();
  venue_.start();
  EXPECT_EQ(client.wait(), 0);
}

TEST_P(EveryServer, AFrozenOneIsGivenUpOn) {
  venue_.server().freeze();
  expect_error(HUDDLE_ERROR_TIMEOUT, "it is silent", [&] { Store::open(venue_.url(), 100ms); });
}

TEST(TcpStore, AServerThatFreezesLaterIsGivenUpOn) {
  Venue venue(Kind::kTcp);
  const Store store = Store::open(venue.url(), 5s);
  venue.server().freeze();
  expect_error(HUDDLE_ERROR_STORE, "it is silent", [&] { store.set("key", "value"); });
}

TEST(TcpStore, PortZeroGivesAUrlThatOthersCanOpen) {
  std::vector<std::string> hosts{"127.0.0.1", "localhost"};
  if (has_ipv6_loopback()) hosts.emplace_back("[::1]");
  for (const std::string& host : hosts) {
    const Store hosted = Store::host("tcp://" + host + ":0");
    EXPECT_THAT(hosted.url(), testing::StartsWith("tcp://" + host + ":"));
    const Store guest = Store::open(hosted.url(), kPatience);
    const std::jthread echo([&] { guest.set("pong", guest.wait_get("ping", kPatience).value()); });
    hosted.set("ping", host);
    EXPECT_EQ(hosted.wait_get("pong", -1ms), host);
  }
}

TEST(TcpStore, OnlyANameThatHidesTheMachinesAddressListensEverywhere) {
  const auto listening = [](const char* host, const char* resolves_to) {
    return client::listening_addresses(host, client::resolve(resolves_to, 7));
  };
  EXPECT_EQ(listening("127.0.1.1", "127.0.1.1"), client::resolve("127.0.1.1", 7));
  EXPECT_EQ(listening("::1", "::1"), client::resolve("::1", 7));
  EXPECT_EQ(listening("LocalHost", "127.0.0.1"), client::resolve("127.0.0.1", 7));
  EXPECT_EQ(listening("node-a", "192.0.2.1"), client::resolve("192.0.2.1", 7));
  EXPECT_EQ(listening("node-a", "127.0.1.1"),
            (std::vector{client::resolve("0.0.0.0", 7)[0], client::resolve("::", 7)[0]}));
}

TEST(TcpStore, ALoopbackAddressIsAllThatItListensOn) {
  const ReservedPort port;
  const Store hosted = Store::host(port.url());
  expect_error(HUDDLE_ERROR_TIMEOUT, "Connection refused",
               [&] { Store::open(concat("tcp://127.0.0.2:", port.number()), kAtOnce); });
}

TEST(TcpStore, StrangersAreDroppedAndSilentOnesHarmNothing) {
  Venue venue(Kind::kTcp);
  const Store store = venue.open();
  const Descriptor silent = connect_to_loopback(venue.port());
  const Descriptor halting = introduced_client(venue.port());
  say(halting, std::string("\x10\0\0\0\0", 5));

  const Descriptor browser = connect_to_loopback(venue.port());
  say(browser, "GET / HTTP/1.0\r\n\r\n");
  EXPECT_EQ(hear(browser), "");
  for (const std::string& nonsense :
       {std::string(4, '\xff'), client::tcp::frame(std::uint8_t{0}),
        client::tcp::frame(client::tcp::Request{client::tcp::Verb{9}})}) {
    const Descriptor socket = introduced_client(venue.port());
    say(socket, nonsense);
    EXPECT_EQ(hear(socket), "");
  }
  store.set("key", "value");
  EXPECT_EQ(store.wait_get("key", kAtOnce), "value");
}

TEST(TcpStore, AClientOfAnotherProtocolIsToldBoth) {
  const Venue venue(Kind::kTcp);
  const Descriptor socket = connect_to_loopback(venue.port());
  say(socket, concat(client::tcp::kMagic, "\x63"));
  EXPECT_THAT(hear(socket), HasSubstr("(store protocol 1), but this process has protocol 99"));
}

TEST(TcpStore, AnOverlongKeyIsRefusedWithTheLimit) {
  const Venue venue(Kind::kTcp);
  expect_error(HUDDLE_ERROR_ARGUMENT, "5000 bytes.*limits are 4096",
               [&] { venue.open().set(std::string(5000, 'k'), ""); });
}

TEST(TcpStore, OneSetWakesThousandsOfClients) {
  constexpr std::size_t kClients = 3000;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < kClients + 100) GTEST_SKIP() << "the descriptor limit is too low";
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  const Venue venue(Kind::kTcp);
  std::vector<Descriptor> clients(kClients);
  for (auto& socket : clients) {
    socket = introduced_client(venue.port());
    say(socket,
        client::tcp::frame(client::tcp::Request{client::tcp::Verb::kWaitGet, "go", "", -1}));
  }
  venue.open().set("go", "now");
  for (const auto& socket : clients) ASSERT_THAT(hear(socket), testing::EndsWith("now"));
}

TEST(TcpStore, AtTheDescriptorLimitStrangersMakeRoomAndThenClientsAreTold) {
  Venue venue(Kind::kTcp);
  limit_descriptors(venue.server().pid(), 100);
  std::vector<Descriptor> strangers(150);
  for (auto& socket : strangers) socket = connect_to_loopback(venue.port());
  std::vector<Store> clients;
  expect_error(HUDDLE_ERROR_QUOTA, "no more fit in its 100 descriptors; raise `ulimit -n`", [&] {
    while (clients.size() < 100) clients.push_back(venue.open());
  });
  ASSERT_GT(clients.size(), 40);
  clients.front().set("key", "value");
  EXPECT_EQ(clients.back().wait_get("key", kAtOnce), "value");
}

TEST(TcpStore, AForkedChildHoldsNoneOfItsDescriptors) {
  const std::size_t before = open_descriptors(getpid());
  const Store hosted = Store::host("tcp://127.0.0.1:0");
  const Store guest = Store::open(hosted.url(), kPatience);
  EXPECT_EQ(Process([&] { EXPECT_EQ(open_descriptors(getpid()), before); }).wait(), 0);
  guest.set("key", "value");
  EXPECT_EQ(hosted.wait_get("key", kAtOnce), "value");
}

TEST(TcpStore, ItsThreadTakesNoSignals) {
  const Store hosted = Store::host("tcp://127.0.0.1:0");
  // The thread has started once it answers.
  Store::open(hosted.url(), kPatience);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  kill(getpid(), SIGUSR1);
  const timespec patience{.tv_sec = kPatience.count()};
  EXPECT_EQ(sigtimedwait(&signals, nullptr, &patience), SIGUSR1);
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

TEST(RedisStore, AWaitIsOneBlockingCommand) {
  const Venue venue(Kind::kRedis);
  const Store store = venue.open();
  std::jthread waiter([&] { EXPECT_EQ(store.wait_get("key", kPatience), "value"); });
  EXPECT_TRUE(eventually([&] {
    return ask_redis(venue, "INFO clients").find("blocked_clients:1") != std::string::npos;
  }));
  store.set("key", "value");
  waiter.join();
  const std::string statistics = ask_redis(venue, "INFO commandstats");
  EXPECT_THAT(statistics, HasSubstr("cmdstat_brpoplpush:calls=1,"));
  EXPECT_THAT(statistics, testing::Not(HasSubstr("lindex")));
}

TEST(RedisStore, TheUrlGivesUserPasswordAndDatabaseAndNoPasswordIsShown) {
  const Venue venue(Kind::kRedis, {"--requirepass", "open@sesame", "--user", "ann", "on", ">sesame",
                                   "~*", "+@all"});
  const auto open = [&](const char* login, const char* database) {
    return Store::open(concat("redis://", login, "localhost:", venue.port(), database), kPatience);
  };
  const Store store = open(":open%40sesame@", "/3");
  EXPECT_EQ(store.url(), concat("redis://localhost:", venue.port(), "/3"));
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
  const Venue venue(Kind::kRedis);
  const Store store = venue.open();
  store.set("key", "value");
  EXPECT_THAT(ask_redis(venue, "CLIENT KILL TYPE normal"), testing::StartsWith(":"));
  EXPECT_EQ(store.wait_get("key", kAtOnce), "value");
}

TEST(RedisStore, AKeyOfAnotherTypeIsAnErrorInRedissWords) {
  const Venue venue(Kind::kRedis);
  EXPECT_EQ(ask_redis(venue, "SET key text"), "+OK\r\n");
  expect_error(HUDDLE_ERROR_STORE, "WRONGTYPE", [&] { venue.open().wait_get("key", kPatience); });
}

}  // namespace
}  // namespace huddle::harness

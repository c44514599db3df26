// A machine that is not a real peer must not harm a daemon's jobs, with a cluster key or without.
#include <netinet/in.h>
#include <zmq.h>

#include <thread>

#include "daemon/cluster/messages.h"
#include "daemon/net/connect/handshake.h"
#include "tests/harness/faults.h"

namespace huddle::harness {
namespace {

using testing::HasSubstr;

constexpr const char* kKey = "0123456789abcdef0123456789abcdef";
constexpr const char* kStrangers = "huddle_strangers_dropped_total";

/// A ZeroMQ DEALER that is connected to a daemon's control port.
class ZmqDealer {
 public:
  explicit ZmqDealer(const Daemon& daemon, const char* server_key = nullptr) {
    const int none = 0;
    zmq_setsockopt(socket_.get(), ZMQ_LINGER, &none, sizeof none);
    if (server_key != nullptr) {
      std::array<char, 41> public_key{};
      std::array<char, 41> secret_key{};
      zmq_curve_keypair(public_key.data(), secret_key.data());
      zmq_setsockopt(socket_.get(), ZMQ_CURVE_SERVERKEY, server_key, 40);
      zmq_setsockopt(socket_.get(), ZMQ_CURVE_PUBLICKEY, public_key.data(), 40);
      zmq_setsockopt(socket_.get(), ZMQ_CURVE_SECRETKEY, secret_key.data(), 40);
    }
    zmq_socket_monitor(
        socket_.get(), "inproc://events",
        ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_DISCONNECTED);
    zmq_connect(events_.get(), "inproc://events");
    zmq_connect(socket_.get(), concat("tcp://127.0.0.1:", daemon.control_port()).c_str());
  }
  ~ZmqDealer() { zmq_socket_monitor(socket_.get(), nullptr, 0); }

  void send(const std::string& bytes) { zmq_send(socket_.get(), bytes.data(), bytes.size(), 0); }
  int first_event() {
    std::uint16_t event = 0;
    zmq_recv(events_.get(), &event, sizeof event, 0);
    return event;
  }

 private:
  using Handle = std::unique_ptr<void, int (*)(void*)>;

  const Handle context_{zmq_ctx_new(), zmq_ctx_term};
  const Handle socket_{zmq_socket(context_.get(), ZMQ_DEALER), zmq_close};
  const Handle events_{zmq_socket(context_.get(), ZMQ_PAIR), zmq_close};
};

/// Runs `meddle` between two calls of a job that spans both nodes, and expects both calls to work.
void during_a_job(Nodes& nodes, const std::function<void()>& meddle) {
  Milestone linked;
  Milestone meddled;
  Job job(nodes, {0, 1}, [&](Self& self) {
    expect_working_sum(self);
    linked.reach();
    meddled.await();
    expect_working_sum(self, 300'000);
  });
  linked.await(2);
  meddle();
  meddled.reach();
}

TEST(Impostor, ThatKnowsBothNodesIdsCanNeitherTakeTheirLinkNorSpeakForOne) {
  Nodes nodes(2);
  during_a_job(nodes, [&] {
    std::array ids{RawClient(nodes[0]).node_info().id, RawClient(nodes[1]).node_info().id};
    const int acceptor = ids[0] < ids[1] ? 1 : 0;
    const Daemon& daemon = nodes[acceptor];
    std::sort(ids.begin(), ids.end());

    const Descriptor link = connect_to_loopback(daemon.control_port() + 1);
    const daemon::LinkHello hello{.from = ids[0], .to = ids[1]};
    ASSERT_EQ(::write(link.get(), &hello, sizeof hello), ssize_t{sizeof hello});
    EXPECT_TRUE(is_hung_up_on(link.get()));

    ZmqDealer dealer(daemon);
    dealer.send(encode(daemon::Envelope{.from = ids[0], .to = ids[1]}));
    EXPECT_TRUE(eventually([&] { return daemon.metric(kStrangers) >= 2; }));
    EXPECT_EQ(daemon.metric("huddle_links_opened_total"), 1);
  });
}

TEST(Impostor, CannotDivertOtherJobsByGivingAFalseAddressForANode) {
  Nodes nodes(2);
  RawClient client(nodes[0]);
  shm::Roster roster{.secret = Token::random()};
  roster.add(client.node_info(), 0, geteuid());
  shm::NodeInfo forged = RawClient(nodes[1]).node_info();
  forged.port = nodes[1].metrics_port();
  roster.add(forged, 0, geteuid());
  client.ask(shm::Attach{roster, {}, 60'000});
  EXPECT_TRUE(std::holds_alternative<shm::ControlSegmentReady>(client.receive()));
  EXPECT_THAT(error_message(client.receive()),
              HasSubstr("addresses for it are not its daemon's own"));
  during_a_job(nodes, [] {});
}

TEST(Stranger, ThatSendsAMessageWithNoEndIsCutOffAndCounted) {
  Nodes nodes(2);
  during_a_job(nodes, [&] {
    const Descriptor socket = connect_to_loopback(nodes[0].control_port());
    using namespace std::string_literals;
    // Send ZMTP 3.0's greeting and a DEALER's READY, and then frames that each say that more
    // follow.
    std::string bytes = "\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL"s;
    bytes.resize(64);
    bytes += "\x04\x1c\x05READY\x0bSocket-Type\0\0\0\x06"s + "DEALER";
    ASSERT_GT(::send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), 0);
    // Read the daemon's greeting and the start of its READY.
    ASSERT_EQ(::recv(socket.get(), bytes.data(), 66, MSG_WAITALL), 66);
    const std::string frame = "\x03\0\0\0\0\0\x01\0\0"s + std::string(1 << 16, 'x');
    int sent = 0;
    for (; sent < 4096 && ::send(socket.get(), frame.data(), frame.size(), MSG_NOSIGNAL) > 0;
         ++sent) {
      // Pace the frames as a network would, so that the bound on bytes holds however slow this
      // machine is.
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    EXPECT_GT(sent, 32);
    EXPECT_LT(sent, 4096);
    EXPECT_TRUE(eventually([&] { return nodes[0].metric(kStrangers) == 1; }));
  });
}

TEST(Stranger, ThatStaysSilentIsDroppedAndCountedOnBothPorts) {
  Nodes nodes(2, {"--peer-timeout", "5"});
  during_a_job(nodes, [&] {
    const std::array sockets{connect_to_loopback(nodes[0].control_port()),
                             connect_to_loopback(nodes[0].control_port() + 1)};
    for (const Descriptor& socket : sockets) EXPECT_TRUE(is_hung_up_on(socket.get()));
    EXPECT_TRUE(eventually([&] { return nodes[0].metric(kStrangers) == 2; }));
  });
}

TEST(ClusterKey, CarriesEveryKindOfTrafficHoweverEachNodesFileWasSaved) {
  const PrivateFile plain(kKey);
  const PrivateFile from_windows(concat("\xef\xbb\xbf", kKey, "\r\n"));
  const PrivateFile configuration("cluster_key = '" + plain.path() + "'");
  Nodes nodes(1, {"--cluster-key", plain.path()});
  nodes.add({"--cluster-key", from_windows.path()});
  nodes.add({"--config", configuration.path()});
  Milestone under_way;
  Job job(nodes, {0, 1, 2, 2}, [&](Self& self) {
    for (const std::size_t count : {0, 1, 4087, 4096, 70'000, 5'000'000}) {
      for (const Memory memory : kBothMemories) expect_working_sum(self, count, memory);
    }
    std::vector<int> words(1 << 20, self.rank);
    if (self.rank == 0) {
      EXPECT_OK(huddle_send(self.group, words.data(), words.size(), HUDDLE_INT32, 1, 0, nullptr,
                            nullptr));
    } else if (self.rank == 1) {
      EXPECT_OK(huddle_recv(self.group, words.data(), words.size(), HUDDLE_INT32, 0, 0, nullptr,
                            nullptr, nullptr));
      EXPECT_THAT(words, testing::Each(0));
    }
    expect_failure(sum_until_it_fails(self, under_way), HUDDLE_ERROR_RANK_LOST, 3, "died");
    expect_shrink_to(self, {0, 1, 2});
  });
  under_way.await(4);
  job.kill(3);
}

TEST(ClusterKey, ThatDiffersOrIsMissingFailsTheJoinAtOnce) {
  const PrivateFile key(kKey);
  const PrivateFile other(concat(kKey, "0"));
  Nodes nodes(1, {"--cluster-key", key.path()});
  nodes.add({"--cluster-key", other.path()});
  nodes.add();
  for (const auto& odd : {std::pair{1, "the cluster key [0-9a-f]{8}"}, {2, "no cluster key"}}) {
    const auto body = [&](Self& self) {
      // The fingerprint fixes how keys are derived, on which daemons of all releases must agree.
      expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_MISMATCH, 1,
                     concat("rank 1 .* has a daemon with ", odd.second,
                            ", but rank 0's has the cluster key 0d75b10c"));
    };
    Job(nodes, {0, odd.first}, body, Job::Start::kUnjoined).finish();
  }
}

TEST(ClusterKey, KeepsOutAPeerWithoutItOnBothPorts) {
  const PrivateFile key(kKey);
  Nodes nodes(2, {"--cluster-key", key.path()});
  during_a_job(nodes, [&] {
    const Daemon& daemon = nodes[0];
    EXPECT_EQ(ZmqDealer(daemon).first_event(), ZMQ_EVENT_DISCONNECTED);
    // This is the server's public CURVE key, as derived from kKey. Knowing it would be enough to
    // connect, if ZAP did not also check the client's key.
    std::array<char, 41> server_key{};
    zmq_curve_public(server_key.data(), R"z(Be@2wBK-V2b&LHMj9#LI&5Dt@E{#l+kDGReX/2/7)z");
    EXPECT_EQ(ZmqDealer(daemon, server_key.data()).first_event(), ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);

    const Descriptor link = connect_to_loopback(daemon.control_port() + 1);
    daemon::LinkHello hello;
    ASSERT_EQ(::write(link.get(), &hello, sizeof hello), ssize_t{sizeof hello});
    EXPECT_LE(::recv(link.get(), &hello, sizeof hello, MSG_WAITALL), 7) << "more than a TLS alert";

    const auto handshake = [&](const std::string& psk) {
      Process client({"sh", "-c",
                      concat("exec openssl s_client -brief -psk_identity huddle -psk ", psk,
                             " -connect 127.0.0.1:", daemon.control_port() + 1, " </dev/null")});
      client.wait();
      return client.output();
    };
    EXPECT_THAT(handshake("4b362ad2c564e8720a0d57476d0c17a8f918130bb19bf51e5ccbc670caf9dd01"),
                HasSubstr("Protocol version: TLSv1.3"));
    EXPECT_THAT(handshake(std::string(64, '0')), HasSubstr("alert"));
    EXPECT_TRUE(eventually([&] { return daemon.metric(kStrangers) >= 5; }));
  });
}

TEST(ClusterKey, FileThatIsShortOrOpenToAllIsRefused) {
  const auto expect_refusal = [](const PrivateFile& key, const char* words) {
    Process daemon({huddled_path(), "--check-config", "--cluster-key", key.path()});
    EXPECT_EQ(daemon.wait(), 1);
    EXPECT_THAT(daemon.output(), HasSubstr(words));
  };
  expect_refusal(PrivateFile("hunter2\n"), "must hold one word of 32 to 1024");
  const PrivateFile exposed(kKey);
  chmod(exposed.path().c_str(), 0644);
  expect_refusal(exposed, "is open to every user");
}

}  // namespace
}  // namespace huddle::harness

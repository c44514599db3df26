// Neither another user nor a client that misbehaves may harm the other jobs on a node.
#include <netinet/in.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <list>
#include <random>

#include "tests/harness/faults.h"
#include "tests/harness/skip.h"

namespace huddle::harness {
namespace {

using testing::HasSubstr;

/// Gives this process a mount namespace of its own, with an empty tmpfs at `path`.
void mount_own(const char* path, const char* options) {
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("own", path, "tmpfs", 0, options) != 0) {
    throw system_error("cannot mount");
  }
}

class TwoUsers : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_ROOT_OR_SKIP();
    REQUIRE_OR_SKIP(Process({"unshare", "--mount", "true"}).wait() == 0, "mount namespaces");
    nodes_.add().open_to_all();
  }

  /// Runs ranks that have not joined yet, with a store that every user may write to.
  void run_unjoined(const Placement& placement, const Job::Body& body) {
    const TempDir store;
    chmod(store.path().c_str(), 0777);
    const auto main = [&](Self& self) {
      umask(0);
      setenv("HUDDLE_STORE", ("file://" + store.path()).c_str(), 1);
      body(self);
    };
    Job(nodes_, placement, main, Job::Start::kUnjoined).finish();
  }

  Nodes nodes_{0};
};

TEST_F(TwoUsers, KnowingAGroupsSecretDoesNotLetAnotherUserJoinOrShrinkIt) {
  RawClient owner(nodes_[0]);
  shm::Roster roster{.secret = Token::random()};
  for (int rank = 0; rank < 2; ++rank) roster.add(owner.node_info(), 0, 0);
  const auto as_other_user = [&](const shm::Request& request, const char* words) {
    Process other_user([&] {
      become(kOtherUser);
      EXPECT_THAT(error_message(RawClient(nodes_[0]).ask(request)), HasSubstr(words));
    });
    EXPECT_EQ(other_user.wait(), 0);
  };

  const shm::Attach second{roster, shm::Rank{1}, 60'000};
  as_other_user(second, "belongs to another user");
  EXPECT_TRUE(std::holds_alternative<shm::Attached>(owner.ask(shm::Attach{roster, {}, 60'000})));
  as_other_user(second, "belongs to another user");

  RawClient partner(nodes_[0]);
  partner.ask(second);
  const auto joined = std::get<shm::ControlSegmentReady>(owner.receive());
  const shm::ControlSegment control_segment(owner.channel.take_descriptor(), joined.size);
  partner.send(shm::ControlSegmentMapped{});
  EXPECT_TRUE(std::holds_alternative<shm::Joined>(owner.ask(shm::ControlSegmentMapped{})));
  as_other_user(shm::Shrink{joined.group, shm::Rank{1}, 0}, "no such rank here");
  EXPECT_EQ(control_segment.completion_queue().collectives_failed, 0U);
}

TEST_F(TwoUsers, RanksOfTwoUsersOnOneNodeAreBothToldAtOnce) {
  huddle_store* store = nullptr;
  Process server([&] {
    ASSERT_OK(huddle_store_host("tcp://127.0.0.1:0", &store));
    const std::string url = huddle_store_url(store);
    const auto body = [&](Self& self) {
      if (self.rank == 1) become(kOtherUser);
      huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
      ASSERT_OK(huddle_store_open(url.c_str(), 60'000, &options.store));
      expect_failure(huddle_join(&options, &self.group), HUDDLE_ERROR_ARGUMENT, 1,
                     "rank 1 .* runs as user 65534, but rank 0 on the same node runs as user 0");
    };
    Job(nodes_, {0, 0}, body, Job::Start::kUnjoined).finish();
  });
  EXPECT_EQ(server.wait(), 0);
}

TEST_F(TwoUsers, ClientsWorkInTheirOwnPidAndMountNamespacesAsAnotherUser) {
  run_unjoined({0, 0}, [](Self& self) {
    mount_own("/dev/shm", "size=1m");
    ASSERT_EQ(unshare(CLONE_NEWPID), 0);
    Process contained([&] {
      become(kOtherUser);
      ASSERT_OK(huddle_join(nullptr, &self.group));
      expect_working_sum(self, 16 << 20, alternating(self.rank));
      if (self.rank == 1) return;
      expect_failure(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST, 1,
                     "rank 1 .pid 1 on .* died");
    });
    EXPECT_EQ(contained.wait(), 0);
  });
}

TEST_F(TwoUsers, AnOrdinaryOneSumsGibibytesWithNoServiceAndASmallDevShmAndLeavesNothing) {
  if (Process([] {
        become(kOtherUser);
        _exit(access(huddled_path().c_str(), X_OK));
      }).wait() != 0) {
    GTEST_SKIP() << "other users cannot reach this build";
  }
  const TempDir temporary;
  chmod(temporary.path().c_str(), 0777);
  run_unjoined({0, 0, 0, 0}, [&](Self& self) {
    mount_own("/run", "");
    mount_own("/dev/shm", "size=64m");
    become(kOtherUser);
    unsetenv("HUDDLE_SOCKET");
    setenv("TMPDIR", temporary.path().c_str(), 1);
    ASSERT_OK(huddle_join(nullptr, &self.group));
    EXPECT_EQ(list_directory(temporary / "huddle-65534").size(), 1U);
    expect_working_sum(self, kSanitized ? 16 << 20 : 256 << 20, alternating(self.rank));
  });
  EXPECT_TRUE(eventually([&] { return list_directory(temporary.path()).empty(); }));
}

TEST_F(TwoUsers, AnotherUserCannotPoseAsTheService) {
  run_unjoined({0}, [](Self& self) {
    mount_own("/run", "mode=777");
    Milestone listening;
    Milestone refused;
    Process impostor([&] {
      become(kOtherUser);
      mkdir("/run/huddle", 0777);
      const Descriptor listener(::socket(AF_UNIX, SOCK_STREAM, 0));
      const UnixAddress address{std::string(shm::kServiceSocket)};
      ASSERT_EQ(bind(listener.get(), address.get(), address.size()), 0);
      ASSERT_EQ(listen(listener.get(), 1), 0);
      listening.reach();
      refused.await();
      char byte = 0;
      EXPECT_EQ(read(Descriptor(accept(listener.get(), nullptr, nullptr)).get(), &byte, 1), 0);
    });
    listening.await();
    unsetenv("HUDDLE_SOCKET");
    expect_failure(huddle_join(nullptr, &self.group), HUDDLE_ERROR_DAEMON_LOST, -1,
                   "runs as uid 65534, which is not you, root or huddle");
    refused.reach();
    EXPECT_EQ(impostor.wait(), 0);
  });
}

/// Runs `abuse` while another job sums on the same daemon.
void beside_a_job(const std::function<void(Daemon&)>& abuse) {
  Nodes nodes(1);
  Milestone under_way;
  Milestone abused;
  Job job(nodes, {0, 0}, [&](Self& self) {
    for (std::uint32_t round = 0, is_last = 0; is_last == 0; ++round) {
      is_last = static_cast<std::uint32_t>(abused.count());
      expect_working_sum(self, 10'000, alternating(self.rank), round);
      ASSERT_OK(huddle_allreduce(self.group, &is_last, &is_last, 1, HUDDLE_UINT32, HUDDLE_MIN,
                                 nullptr, nullptr));
      if (round == 0) under_way.reach();
    }
  });
  under_way.await(2);
  abuse(nodes[0]);
  abused.reach();
}

/// Joins a new group as its only rank, and maps its control segment. The next descriptor on the
/// client's channel is the group's doorbell.
shm::ControlSegment join_alone(RawClient& client) {
  shm::Roster roster{.secret = Token::random()};
  roster.add(client.node_info(), 0, geteuid());
  client.ask(shm::Attach{roster, {}, 1000});
  const auto joined = std::get<shm::ControlSegmentReady>(client.receive());
  client.send(shm::ControlSegmentMapped{});
  return {client.channel.take_descriptor(), joined.size};
}

TEST(RogueClient, ThatPostsANumberWhichIsNoCollectiveHasItsCallRefused) {
  beside_a_job([](Daemon& daemon) {
    RawClient client(daemon);
    const shm::ControlSegment control_segment = join_alone(client);
    const Descriptor doorbell = client.channel.take_descriptor();
    // The numbers are -1 to -3, which shm::Op uses for calls that are not collectives.
    for (std::uint64_t call = 0; call < 200; ++call) {
      const std::size_t place = call % shm::kQueueDepth;
      control_segment.submission_queue(0).entries[place] = {
          .signature = {shm::Collective{-1 - static_cast<int>(call % 3)}}, .timeout_ms = -1};
      control_segment.submission_queue(0).posted = call + 1;
      control_segment.completion_queue().doorbell.ring(doorbell.get());
      ASSERT_TRUE(eventually([&] { return control_segment.completion_queue().completed > call; }));
      EXPECT_THAT(control_segment.completion_queue().completions[place].get().message,
                  HasSubstr("a malformed call"));
    }
  });
}

TEST(RogueClient, ThatRefusesAShrinkWhileItsCallIsBeingReadFailsOnlyItsOwnGroup) {
  beside_a_job([](Daemon& daemon) {
    RawClient client(daemon);
    const shm::ControlSegment control_segment = join_alone(client);
    const Descriptor doorbell = client.channel.take_descriptor();
    ASSERT_TRUE(std::holds_alternative<shm::Joined>(client.receive()));
    std::list<RawClient> others;
    for (int i = 0; i < 130; ++i) others.emplace_back(daemon);

    // The event loop takes 64 events at a time. So the others' requests keep it from this client's
    // socket until the group has read the call, and looks there for the call's segment.
    daemon.process().freeze();
    control_segment.submission_queue(0).entries[0] = {
        .signature = {.collective = shm::Collective::kAllreduce,
                      .dtype = HUDDLE_INT32,
                      .op = HUDDLE_SUM,
                      .count = 1},
        .in = {.segment = 1},
        .timeout_ms = -1};
    control_segment.submission_queue(0).posted = 1;
    eventfd_write(doorbell.get(), 1);
    for (RawClient& other : others) other.send(shm::DropSegment{});
    client.send(shm::CannotShrink{StatusError(HUDDLE_ERROR_QUOTA, "cannot take part")});
    daemon.process().signal(SIGCONT);

    const shm::CompletionQueue& results = control_segment.completion_queue();
    ASSERT_TRUE(eventually([&] { return results.group_failed != 0; }));
    EXPECT_THAT(results.group_error.get().message, HasSubstr("cannot take part"));
    EXPECT_EQ(results.completed, 1U);
    EXPECT_THAT(results.completions[0].get().message, HasSubstr("its segment is not shared"));
  });
}

TEST(RogueClient, ThatScribblesOnItsSubmissionQueueFailsOnlyItsOwnGroup) {
  beside_a_job([](Daemon& daemon) {
    std::mt19937_64 random(1);
    for (int round = 0; round < 100; ++round) {
      RawClient client(daemon);
      const shm::ControlSegment control_segment = join_alone(client);
      const Descriptor doorbell = client.channel.take_descriptor();
      auto* words = reinterpret_cast<std::uint32_t*>(&control_segment.submission_queue(0).entries);
      for (std::uint64_t call = 1; call <= 64; ++call) {
        for (int i = 0; i < 200; ++i)
          words[random() % 2048] = static_cast<std::uint32_t>(random() % 8);
        control_segment.submission_queue(0).posted = call;
        control_segment.completion_queue().doorbell.ring(doorbell.get());
      }
      control_segment.submission_queue(0).posted = UINT64_MAX;
      control_segment.completion_queue().doorbell.ring(doorbell.get());
      ASSERT_TRUE(eventually([&] { return control_segment.completion_queue().group_failed != 0; }));
      EXPECT_THAT(control_segment.completion_queue().group_error.get().message,
                  testing::ContainsRegex("rank 0 .* corrupted|timed out"));
    }
  });
}

/// Makes a socket whose last close blocks for an hour, or until `other_end` is closed.
Descriptor lingering_socket(Descriptor& other_end) {
  other_end = Descriptor(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  EXPECT_TRUE(bind(other_end.get(), generic, size) == 0 && listen(other_end.get(), 1) == 0 &&
              getsockname(other_end.get(), generic, &size) == 0);
  Descriptor socket = connect_to_loopback(ntohs(address.sin_port));
  const std::string bytes(1 << 20, 'x');
  while (::send(socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT) > 0) {
  }
  const linger hour{1, 3600};
  setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &hour, sizeof hour);
  return socket;
}

TEST(RogueClient, ThatPassesSocketsWhichNeverCloseDoesNotStallTheDaemon) {
  std::array<Descriptor, 3> other_ends;
  beside_a_job([&](Daemon& daemon) {
    // The socket is passed as a segment, with a request that takes no descriptor, and behind the
    // last request that the daemon reads.
    const std::array<shm::Request, 3> requests{shm::AddSegment{1}, shm::DropSegment{1},
                                               shm::Leave{}};
    for (std::size_t i = 0; i < requests.size(); ++i) {
      RawClient client(daemon);
      daemon.process().freeze();
      if (i == 2) client.send(shm::Leave{}, std::array{client.channel.fd()});
      client.send(requests[i], std::array{lingering_socket(other_ends[i]).get()});
      client.send(shm::Leave{});
      daemon.process().signal(SIGCONT);
      EXPECT_TRUE(is_hung_up_on(client.channel.fd()));
    }
    EXPECT_TRUE(std::holds_alternative<shm::Welcome>(RawClient(daemon).greeting));
    other_ends = {};
  });
}

TEST(RogueClient, ThatFloodsItsSocketOrSendsTooMuchAtOnceHarmsNobodyElse) {
  beside_a_job([](Daemon& daemon) {
    RawClient flooder(daemon);
    for (int i = 0; i < 20'000; ++i) flooder.send(shm::DropSegment{1});
    EXPECT_THAT(error_message(flooder.ask(shm::Listen{std::string(1 << 20, 'x')})),
                HasSubstr("too long"));

    RawClient boaster(daemon);
    const std::uint32_t length = 1 << 30;
    ::send(boaster.channel.fd(), &length, sizeof length, MSG_NOSIGNAL);
    EXPECT_THAT(error_message(boaster.receive()), HasSubstr("is beyond the limit"));
  });
}

}  // namespace
}  // namespace huddle::harness

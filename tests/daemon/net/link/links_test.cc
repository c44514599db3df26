#include "daemon/net/link/links.h"

#include <gtest/gtest.h>

namespace huddle::daemon {
namespace {

class NoConnections final : public Links::Owner {
  void on_frame(const FrameHeader& /*header*/, ScratchPool::Lease /*payload*/) override {}
  void tend_connections(const Token& /*node*/) override {}
  void on_bytes_received(const Token& /*node*/) override {}
};

struct CompletedSends final : Waiter {
  void on_complete(std::uint64_t cookie) override { cookies.push_back(cookie); }
  bool are_buffers_intact() const override { return true; }

  std::vector<std::uint64_t> cookies;
};

TEST(Links, ReleasedSendsCompleteWithoutAnAcknowledgementAndOthersDoNot) {
  ScratchPool scratch;
  NoConnections owner;
  Links links(scratch, owner, [] {});
  const Token node = Token::random();
  const std::array groups{Token::random(), Token::random()};
  const auto waiter = std::make_shared<CompletedSends>();
  std::vector<std::byte> payload(kMaxFrameBytes);
  for (std::uint64_t group = 0; group < groups.size(); ++group) {
    ASSERT_FALSE(links.send(node, {},
                            {.header = {.route_token = groups[group], .bytes = kMaxFrameBytes},
                             .payload = {payload},
                             .waiter = waiter,
                             .cookie = group,
                             .is_bulk = true}));
  }
  links.release_sends(node, groups[1]);
  links.deliver();
  EXPECT_EQ(waiter->cookies, std::vector<std::uint64_t>{1});
}

}  // namespace
}  // namespace huddle::daemon

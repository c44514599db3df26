#pragma once

#include <memory>
#include <unordered_map>

#include "daemon/net/link/link.h"

namespace huddle::daemon {

/// The Transport: one link to each node that this one exchanges data with. It knows nothing of how
/// a link's connections are made, or of what they are.
class Links final : public Transport {
 public:
  /// Whoever gives the links their connections. None of these may call `deliver`.
  class Owner : public FrameSink {
   public:
    /// The link is new, or one of its connections has called Link::report_connections.
    virtual void tend_connections(const Token& node) = 0;
    virtual void on_bytes_received(const Token& node) = 0;

   protected:
    ~Owner() = default;
  };

  /// See Completions for `wake_loop`.
  Links(ScratchPool& scratch, Owner& owner, std::function<void()> wake_loop)
      : scratch_(scratch), owner_(owner), completions_(std::move(wake_loop)) {}

  bool send(const Token& node, const Share& share, Send send) override {
    return open(node)->send(share, std::move(send));
  }
  void receive(Receive receive) override { receives_.post(std::move(receive)); }
  void cancel(Waiter& waiter) override;
  void release_sends(const Token& node, const RouteToken& route_token) override;
  PathEstimate estimate(const Token& node) const override;

  /// Hands out the completions, and returns whether there were any.
  bool deliver();
  bool has_completions() const { return !completions_.empty(); }
  /// The engines have acted on the completions that have been handed out.
  void note_engines_ran() { completions_.note_engines_ran(); }

  /// Creates the link if there is none.
  const std::shared_ptr<Link>& open(const Token& node);
  /// Null if there is none.
  Link* find(const Token& node) const;
  /// Drops the link with all of its frames. Its connections must have been detached.
  void close(const Token& node);
  /// See Interconnect for these two.
  LinkState state(const Token& node) const;
  bool has_unacknowledged(const Token& node, const RouteToken& route_token) const;

 private:
  void on(Completions::Sent& sent);
  void on(Completions::Received& received);
  void on(Completions::Unmatched& frame);
  void on(const Completions::LinkNews& news);

  ScratchPool& scratch_;
  Owner& owner_;
  Completions completions_;
  PostedReceives receives_{completions_};
  std::unordered_map<Token, std::shared_ptr<Link>, Token::Hash> links_;
  /// This is above all numbers that closed links have used.
  std::uint64_t first_number_ = 1;
  std::vector<Completions::Entry> batch_;
};

}  // namespace huddle::daemon

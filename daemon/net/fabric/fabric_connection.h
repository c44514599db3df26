#pragma once

#include <deque>
#include <map>

#include "daemon/net/fabric/fabric_endpoint.h"
#include "daemon/net/link/incoming_frame.h"
#include "daemon/net/tcp/tcp.h"

namespace huddle::daemon {

/// A link's connection through libfabric.
///
/// Each frame's header is a message, which holds a small payload too. A large payload follows as a
/// tagged transfer, whose receive is posted when the header has shown where it belongs. So it goes
/// from registered memory into registered memory, with no copy.
class FabricConnection final : public Connection, private FabricEndpoint::User {
 public:
  struct Terms {
    Slot slot;
    FabricAddress own;
    FabricAddress peer;
    bool has_dialled = false;
    /// How long the first answer may take.
    Duration first_contact{};
  };

  /// `lifeline` is the TCP connection over which the terms were agreed. Each end closes it with its
  /// FabricConnection. The connection attaches itself to the link once it has heard the other end.
  FabricConnection(EventLoop& loop, FabricEndpoint& endpoint, std::shared_ptr<Link> link,
                   const Terms& terms, std::unique_ptr<TcpStream> lifeline);
  ~FabricConnection() override { leave(); }

  bool is_open() const { return is_open_; }
  /// Why the connection has ended, if it has. The link has then been told to report it.
  const StatusError* fault() const { return fault_ ? &*fault_ : nullptr; }

 private:
  using Operation = FabricEndpoint::Operation;

  struct Message {
    std::uint64_t connection = 0;
    /// Providers may complete messages out of order.
    std::uint64_t sequence = 0;
    /// In a bare header, 1 more than the index of the frame that it commits or voids, if any.
    std::uint64_t verdict_on = 0;
    WireHeader header;
  };
  static constexpr std::size_t kMaxInlineBytes = FabricEndpoint::kMaxMessageBytes - sizeof(Message);

  /// A frame whose header has come, and that has not been acknowledged.
  struct Arrival {
    WireHeader header;
    bool is_new = false;
    /// It is empty until the payload's place has been chosen, and once the frame is finished.
    std::optional<IncomingFrame> frame;
    bool has_payload = false;
    std::optional<bool> is_valid;
    bool is_finished = false;
  };

  void wake() override { endpoint_.schedule(*this); }
  void on_message(std::span<const std::byte> bytes) override;
  void on_done(const Operation& operation) override;
  void fail(const StatusError& reason) override;
  bool advance() override;

  void leave();
  void take_in(std::span<const std::byte> bytes);
  void receive_payloads();
  void finish_arrivals();
  bool send_next_frame();
  void send(WireHeader header, std::uint64_t verdict_on, std::span<const std::byte> payload);
  void check_for_stall();

  EventLoop& loop_;
  FabricEndpoint& endpoint_;
  const std::shared_ptr<Link> link_;
  const Terms terms_;
  const std::unique_ptr<TcpStream> lifeline_;
  std::optional<Watch> lifeline_watch_;
  bool is_open_ = false;
  std::optional<StatusError> fault_;

  std::size_t messages_in_flight_ = 0;
  std::uint64_t messages_sent_ = 0;
  std::uint64_t frames_sent_ = 0;
  bool is_ping_due_;

  std::uint64_t messages_received_ = 0;
  std::map<std::uint64_t, std::vector<std::byte>> early_messages_;
  /// The frames from index `frames_received_` on.
  std::deque<Arrival> arrivals_;
  std::uint64_t frames_received_ = 0;
  bool owes_ack_ = false;

  /// Since when an answer has been due, in the loop's running time.
  Time awaited_since_ = kNever;
  Timer stall_check_;
};

}  // namespace huddle::daemon

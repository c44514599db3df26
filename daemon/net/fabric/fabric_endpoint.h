#pragma once

#include <rdma/fi_endpoint.h>

#include <list>
#include <map>
#include <optional>
#include <unordered_map>

#include "daemon/net/fabric/address.h"
#include "daemon/net/fabric/registrations.h"
#include "daemon/net/link/connection.h"
#include "daemon/net/link/posted_receives.h"

namespace huddle::daemon {

/// One device's reliable-datagram endpoint, which the connections to all peers share. The event
/// loop drives it. It carries short messages through buffers of its own, and tagged payloads
/// straight from and into registered memory.
///
/// libfabric cannot take back a transfer that has begun. So if one that is no longer wanted does
/// not end soon by itself, the whole endpoint is closed, which does stop the NIC. All of its
/// connections then break, and their links resume on new ones.
class FabricEndpoint {
 public:
  /// A message must start with the number of the connection that it is for.
  static constexpr std::size_t kMaxMessageBytes = 16 << 10;

  class User;

  /// A message or a payload that has been, or is about to be, handed to the provider.
  struct Operation {
    enum class Kind : std::uint8_t { kSendMessage, kReceiveMessage, kSendPayload, kReceivePayload };

    /// The provider's. It must come first.
    fi_context2 context{};
    Kind kind{};
    User* user = nullptr;
    /// For a payload, its frame's index on the connection, and the tag.
    std::uint64_t index = 0;
    std::uint64_t tag = 0;
    Payload payload;
    /// How many pieces of the payload have yet to complete. They share this count.
    std::shared_ptr<std::size_t> pieces_left;
    /// These keep a send or a receive from completing while the NIC may touch its buffer.
    std::shared_ptr<const OutgoingFrame> frame;
    std::shared_ptr<PostedReceive> receive;

    Registrations::Handle registration;
    /// When it was first seen to be unwanted.
    Time unwanted_since = kNever;
    std::list<Operation>::iterator place;
  };

  /// A connection, as its endpoint sees it. None of these may destroy a user.
  class User {
   public:
    virtual void on_message(std::span<const std::byte> message) = 0;
    virtual void on_done(const Operation& operation) = 0;
    virtual void fail(const StatusError& reason) = 0;
    /// Sends what there is to send, and returns whether there was anything.
    virtual bool advance() = 0;

   protected:
    ~User() = default;

   private:
    friend class FabricEndpoint;

    std::uint64_t id_ = 0;
    fi_addr_t peer_ = FI_ADDR_NOTAVAIL;
    /// The operations that the provider has had no room for yet, in order.
    std::list<Operation> backlog_;
    bool is_scheduled_ = false;
  };

  FabricEndpoint(EventLoop& loop, FabricInfo device, std::function<void()> wake_loop);
  FabricEndpoint(const FabricEndpoint&) = delete;
  ~FabricEndpoint();

  /// An address for a new connection. It is good until the endpoint is next closed.
  FabricAddress new_address();
  void add(User& user, const FabricAddress& own, const FabricAddress& peer);
  /// The user's operations go on without it.
  void remove(User& user);

  /// Has `advance` called on the user. Any thread may call this.
  void schedule(User& user);
  /// Copies the parts into one message, and sends it.
  void send_message(User& user, std::span<const std::byte> head, std::span<const std::byte> body);
  /// Sends or receives a payload. The user hears of it once, however many pieces it goes in.
  void transfer(User& user, const Operation& whole);

  /// Each returns whether there was anything to do.
  bool read_completions();
  bool advance_users();
  /// Returns false if the loop must not sleep, because something has happened since the last poll.
  bool prepare_to_sleep();

 private:
  struct MessageBuffer {
    Payload payload;
    Registrations::Handle registration;
  };

  void open();
  void close(const StatusError& reason);
  MessageBuffer take_buffer();
  void receive_message();
  /// Hands operations to the provider while it takes them. Throws if it refuses one.
  void post(std::list<Operation>& operations, fi_addr_t peer);
  void on_completion(Operation& operation, std::size_t bytes, int error);
  void check_unwanted();

  EventLoop& loop_;
  const FabricInfo device_;
  const std::function<void()> wake_loop_;
  const std::size_t piece_bytes_;
  Fid<fid_fabric> fabric_;
  Fid<fid_domain> domain_;
  Registrations registrations_;
  std::vector<MessageBuffer> free_buffers_;
  std::list<Operation> posted_;
  /// The receives of messages that are yet to be posted.
  std::list<Operation> backlog_;
  /// How many of those that are posted are not such receives.
  std::size_t transfers_ = 0;

  // These exist while the endpoint is open.
  Fid<fid_av> peers_;
  Fid<fid_cq> queue_;
  Fid<fid_ep> endpoint_;
  /// It is empty if the provider has no descriptor to sleep on.
  std::optional<Watch> watch_;
  FabricAddress address_;
  std::map<std::string, fi_addr_t> known_peers_;

  std::unordered_map<std::uint64_t, User*> users_;
  std::mutex mutex_;
  std::vector<User*> scheduled_;
  bool has_backlog_ = false;
  Time last_activity_;
  Timer next_poll_;
  Timer next_check_;
};

}  // namespace huddle::daemon

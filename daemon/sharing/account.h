// Tracks what each user of the node holds in the daemon, and enforces that user's quotas.
#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "shm/memory/segment.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

enum class Resource : std::size_t { kMemory, kGroups, kCalls, kConnections };

/// As the configuration spells them, in the order of Resource.
inline constexpr std::array<std::string_view, 4> kResourceNames{"memory", "groups", "calls",
                                                                "connections"};

struct Quota {
  static constexpr std::uint64_t kUnlimited = INT64_MAX;

  std::uint64_t& operator[](Resource resource) {
    return quotas[static_cast<std::size_t>(resource)];
  }

  std::array<std::uint64_t, kResourceNames.size()> quotas{kUnlimited, kUnlimited, kUnlimited,
                                                          kUnlimited};
  /// The user's share of links and workers, relative to other users.
  std::uint32_t weight = 1;
};

/// An amount of a resource that is held until this object is destroyed, on any thread.
class Charge {
 public:
  Charge() = default;
  Charge(Charge&& other) noexcept { *this = std::move(other); }
  Charge& operator=(Charge&& other) noexcept {
    std::swap(used_, other.used_);
    std::swap(amount_, other.amount_);
    return *this;
  }
  ~Charge() {
    if (used_ != nullptr) used_->fetch_sub(amount_, std::memory_order_relaxed);
  }

  std::uint64_t amount() const { return amount_; }
  /// `more` must be for the same account and resource.
  void add(Charge more) {
    more.amount_ += std::exchange(amount_, 0);
    *this = std::move(more);
  }

 private:
  friend class Account;

  std::atomic<std::uint64_t>* used_ = nullptr;
  std::uint64_t amount_ = 0;
};

class Reaper;

/// What one user holds. Only the event loop's thread calls it, and it must outlive its charges.
class Account {
 public:
  Account(uid_t user, const Quota& quota);
  /// An account for one group, with a reserve of memory that is used before `user` is charged. So a
  /// group that follows the protocol keeps running when another has used up the user's quota.
  Account(Account& user, std::uint64_t reserve_bytes);
  Account(const Account&) = delete;
  ~Account();

  uid_t user() const { return user_; }
  std::uint32_t weight() const { return quota_.weight; }
  std::uint64_t used(Resource resource) const { return used_[static_cast<std::size_t>(resource)]; }
  bool is_idle() const;
  shm::UserStatus status() const;
  /// Existing charges are kept, even if they exceed the new quota.
  void set_quota(const Quota& quota) { quota_ = quota; }

  /// Throws if the charge would exceed the quota. The error says what is needed and what is
  /// available.
  Charge charge(Resource resource, std::uint64_t amount);

  /// How much memory the user can put to uses that only add speed. They must leave half of the
  /// quota free, so that they never make a call fail.
  std::uint64_t spare_memory() const;
  /// Charges the user for such a use, which must be within `spare_memory`.
  Charge charge_spare(std::uint64_t bytes);
  /// Makes a group's reserve larger than it was at first by this much spare memory.
  void extend_reserve(std::uint64_t bytes);

  /// A segment is mapped and charged once, however many of the user's groups use it.
  std::shared_ptr<const shm::Mapping> map(const Descriptor& segment);

  /// Closes a descriptor that came from the user. Until that is done it counts as a connection.
  void discard(Descriptor descriptor);
  /// Whether many descriptors are queued behind one that is slow to close.
  bool has_close_backlog() const;

 private:
  Charge charge_unchecked(Resource resource, std::uint64_t amount);

  Account* const parent_ = nullptr;
  const uid_t user_;
  Quota quota_;
  std::array<std::atomic<std::uint64_t>, kResourceNames.size()> used_{};
  std::map<shm::SegmentFile, std::weak_ptr<const shm::Mapping>> mappings_;
  const std::shared_ptr<Reaper> reaper_;
  Charge extension_;
};

struct Quotas {
  Quota everyone;
  std::map<uid_t, Quota> users;
};

class Accounts {
 public:
  explicit Accounts(Quotas quotas) : quotas_(std::move(quotas)) {}

  Account& of(uid_t user);
  const std::map<uid_t, Account>& all() const { return accounts_; }
  void set_quotas(Quotas quotas);

 private:
  const Quota& quota_of(uid_t user) const;

  Quotas quotas_;
  std::map<uid_t, Account> accounts_;
};

}  // namespace huddle::daemon

#include "daemon/sharing/account.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "daemon/sharing/reaper.h"

namespace huddle::daemon {
namespace {

constexpr std::array<std::string_view, kResourceNames.size()> kUnits{
    "bytes of memory", "groups", "calls in flight", "connections"};

/// Up to this size, unmapping a segment is quicker than starting a thread to do it.
constexpr std::size_t kMaxUnmappedInline = 8 << 20;
/// The kernel allows a process 65,530 mappings, however small they are.
constexpr std::size_t kMaxSegments = 8192;

}  // namespace

Account::Account(uid_t user, const Quota& quota)
    : user_(user), quota_(quota), reaper_(std::make_shared<Reaper>()) {}

Account::Account(Account& user, std::uint64_t reserve_bytes)
    : parent_(&user), user_(user.user_), quota_{{reserve_bytes}}, reaper_(user.reaper_) {}

Account::~Account() = default;

Charge Account::charge(Resource resource, std::uint64_t amount) {
  const auto which = static_cast<std::size_t>(resource);
  const std::uint64_t quota = quota_.quotas[which];
  const std::uint64_t available = quota - std::min(quota, used(resource));
  if (amount > available && parent_ != nullptr) return parent_->charge(resource, amount);
  if (amount > available) {
    throw StatusError(HUDDLE_ERROR_QUOTA,
                      concat("user ", user_, " is at the quota for ", kUnits[which], ": ", amount,
                             " needed, ", available, " of ", quota, " available. Raise quotas.",
                             kResourceNames[which], " in the daemon's configuration"));
  }
  return charge_unchecked(resource, amount);
}

Charge Account::charge_unchecked(Resource resource, std::uint64_t amount) {
  Charge charge;
  charge.used_ = &used_[static_cast<std::size_t>(resource)];
  charge.amount_ = amount;
  charge.used_->fetch_add(amount, std::memory_order_relaxed);
  return charge;
}

std::uint64_t Account::spare_memory() const {
  if (parent_ != nullptr) return parent_->spare_memory();
  const std::uint64_t half = quota_.quotas[static_cast<std::size_t>(Resource::kMemory)] / 2;
  return half - std::min(half, used(Resource::kMemory));
}

Charge Account::charge_spare(std::uint64_t bytes) {
  return (parent_ != nullptr ? *parent_ : *this).charge_unchecked(Resource::kMemory, bytes);
}

void Account::extend_reserve(std::uint64_t bytes) {
  if (parent_ != nullptr) quota_[Resource::kMemory] += bytes - extension_.amount();
  extension_ = charge_spare(bytes);
}

std::shared_ptr<const shm::Mapping> Account::map(const Descriptor& segment) {
  const auto file = shm::SegmentFile::of(segment);
  if (const auto known = mappings_.find(file); known != mappings_.end()) {
    if (auto mapping = known->second.lock()) return mapping;
  }
  if (std::has_single_bit(mappings_.size())) {
    std::erase_if(mappings_, [](const auto& it) { return it.second.expired(); });
  }
  if (mappings_.size() == kMaxSegments) {
    throw StatusError(HUDDLE_ERROR_QUOTA, concat("user ", user_, " has shared ", kMaxSegments,
                                                 " segments, which is the limit"));
  }
  auto held = std::make_shared<Charge>(charge(Resource::kMemory, file.bytes));
  const auto unmap = [held, reaper = reaper_](const shm::Mapping* it) {
    *held = {};
    std::shared_ptr<const shm::Mapping> last(it);
    if (last->size() > kMaxUnmappedInline) reaper->defer_destroy(std::move(last));
  };
  std::shared_ptr<const shm::Mapping> mapping(new shm::Mapping(segment), unmap);
  mappings_[file] = mapping;
  return mapping;
}

void Account::discard(Descriptor descriptor) {
  if (!descriptor) return;
  reaper_->defer_destroy(std::make_shared<std::pair<Charge, Descriptor>>(
      charge_unchecked(Resource::kConnections, 1), std::move(descriptor)));
}

bool Account::has_close_backlog() const { return reaper_->backlog() > 256; }

bool Account::is_idle() const {
  return std::ranges::all_of(used_, [](const auto& it) { return it == 0; });
}

shm::UserStatus Account::status() const {
  shm::UserStatus status{user_};
  for (std::size_t i = 0; i < kResourceNames.size(); ++i) {
    status.uses.push_back({std::string(kResourceNames[i]), used_[i]});
    const std::uint64_t quota = quota_.quotas[i];
    if (quota != Quota::kUnlimited) status.uses.back().quota = quota;
  }
  return status;
}

const Quota& Accounts::quota_of(uid_t user) const {
  const auto own = quotas_.users.find(user);
  return own != quotas_.users.end() ? own->second : quotas_.everyone;
}

Account& Accounts::of(uid_t user) {
  return accounts_.try_emplace(user, user, quota_of(user)).first->second;
}

void Accounts::set_quotas(Quotas quotas) {
  quotas_ = std::move(quotas);
  for (auto& [user, account] : accounts_) account.set_quota(quota_of(user));
}

}  // namespace huddle::daemon

#include "python/native/backend.h"

#include <algorithm>
#include <iomanip>
#include <numeric>
#include <random>
#include <sstream>

#include "python/native/interpreter.h"
#include "python/native/memory.h"
#include "python/native/shrink_arbiter.h"

namespace huddle::pytorch {
namespace {

/// PyTorch's SHRINK_ABORT, which only its Python source defines.
constexpr int kShrinkAbort = 1;

/// A handle holds the process's rank in `init_process_group`, or for a subgroup, in today's default
/// group.
std::string make_handle(const GroupIdentity& group, int group_rank) {
  const int rank = (group.is_default ? group.members : group.world_ranks)
                       .at(static_cast<std::size_t>(group_rank));
  std::random_device random;
  std::ostringstream handle;
  handle << kHandlePrefix << std::setfill('0') << std::setw(6) << rank << ':' << std::hex
         << random() << random();
  return handle.str();
}

}  // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, GroupIdentity identity,
                 const Options& options)
    : c10d::Backend(rank, static_cast<int>(identity.members.size())),
      store_(std::move(store)),
      options_(options),
      timeout_(options.timeout),
      identity_(std::move(identity)),
      handle_(make_handle(identity_, rank)) {
  init();
}

void Backend::connect(const JoinGuard& guard) {
  if (getRank() == 0) forget_successor(*store_, identity_);
  const JoinRequest request{.rank = getRank(),
                            .timeout_ms = timeout_ms(c10d::kUnsetTimeout),
                            .guard = guard,
                            .store_address = address_of(*store_)};
  tracker_ = WorkTracker::open(join(*store_, identity_, request), identity_);
}

std::shared_ptr<WorkTracker> Backend::tracker() const {
  const std::lock_guard lock(tracker_mutex_);
  return tracker_;
}

std::int64_t Backend::timeout_ms(std::chrono::milliseconds call_timeout) const {
  if (call_timeout.count() >= 0) return std::max<std::int64_t>(call_timeout.count(), 1);
  const std::chrono::milliseconds group_timeout = timeout_;
  return group_timeout > kNoTimeout ? group_timeout.count() : -1;
}

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() {
  // This returns a copy, because a split writes the new group's name and timeout into it.
  auto copy = c10::make_intrusive<Options>(options_);
  copy->timeout = timeout_;
  return copy;
}

c10d::ErrorType Backend::getError() {
  const WithoutGil released;
  const std::shared_ptr<WorkTracker> group = tracker();
  switch (group ? group->health() : HUDDLE_OK) {
    case HUDDLE_OK:
      return c10d::ErrorType::SUCCESS;
    case HUDDLE_ERROR_TIMEOUT:
      return c10d::ErrorType::TIMEOUT;
    case HUDDLE_ERROR_RANK_LOST:
      return c10d::ErrorType::REMOTE_ERROR;
    default:
      return c10d::ErrorType::COMM_ERROR;
  }
}

void Backend::abort() {
  const WithoutGil released;
  if (const auto group = tracker()) group->abort();
}

void Backend::shutdown() {
  const WithoutGil released;
  if (const auto group = tracker()) group->close();
}

GroupIdentity Backend::subgroup(const std::vector<int>& ranks, std::string name) const {
  GroupIdentity part{std::move(name)};
  for (const int rank : ranks) {
    if (rank < 0 || rank >= getSize()) {
      fail(c10::str("cannot split rank ", rank, " from a group of ", getSize(), ", which has ",
                    list_global_ranks(members())));
    }
    part.members.push_back(members()[static_cast<std::size_t>(rank)]);
    part.world_ranks.push_back(identity_.world_ranks[static_cast<std::size_t>(rank)]);
  }
  return part;
}

c10::intrusive_ptr<Backend> Backend::join_subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                                   const std::vector<int>& ranks,
                                                   GroupIdentity group,
                                                   std::chrono::milliseconds timeout,
                                                   const JoinGuard& guard) const {
  const auto own = std::find(ranks.begin(), ranks.end(), getRank());
  if (own == ranks.end()) return nullptr;
  Options options(getBackendName(), timeout);
  options.group_name = group.name;
  options.global_ranks_in_group.assign(group.members.begin(), group.members.end());
  auto part = c10::make_intrusive<Backend>(store, static_cast<int>(own - ranks.begin()),
                                           std::move(group), options);
  part->connect(guard);
  return part;
}

// This joins through the store. huddle_split needs every rank of the parent group to call it, and
// PyTorch does not ensure that.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  return join_subgroup(store, ranks, subgroup(ranks, options->group_name), options->timeout, {});
}

// This joins through the store. huddle_shrink finds the survivors itself, but here the caller says
// who they are.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded,
                                                  int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
  std::vector<int> ranks;
  for (int rank = 0; rank < getSize(); ++rank) {
    if (std::find(excluded.begin(), excluded.end(), rank) == excluded.end()) ranks.push_back(rank);
  }
  const std::chrono::milliseconds timeout = options ? options->timeout : timeout_.load();
  GroupIdentity group = subgroup(ranks, c10::str(identity_.first_name(), "/", ranks.size()));
  // PyTorch renumbers the survivors of the default group.
  group.is_default = identity_.is_default;
  if (group.is_default) std::iota(group.world_ranks.begin(), group.world_ranks.end(), 0);
  ShrinkArbiter arbiter(*store_, identity_, group.members,
                        members()[static_cast<std::size_t>(getRank())]);
  auto survivors = join_subgroup(store_, ranks, std::move(group), timeout, [&] { arbiter.poll(); });
  if (!survivors) return nullptr;
  // If this throws, `survivors` is destroyed, and so this rank leaves the new group.
  arbiter.claim(timeout);
  // PyTorch 2.15 expects the backend to abort the old group.
  if ((flags & kShrinkAbort) != 0) abort();
  return survivors;
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty({size}, options);
  return shared_empty({size}, options.dtype().toScalarType());
}

}  // namespace huddle::pytorch

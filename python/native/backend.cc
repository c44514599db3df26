#include "python/native/backend.h"

#include <algorithm>
#include <numeric>

#include "python/native/interpreter.h"
#include "python/native/memory.h"
#include "python/native/shrink_arbiter.h"

namespace huddle::pytorch {
namespace {

/// PyTorch's SHRINK_ABORT, which only its Python source defines.
constexpr int kShrinkAbort = 1;

GroupIdentity identity_of(const c10d::Backend::Options& options, int size) {
  const std::vector<std::uint64_t>& ranks = options.global_ranks_in_group;
  if (!ranks.empty()) return {options.group_name, {ranks.begin(), ranks.end()}};
  GroupIdentity world{"world", std::vector<int>(static_cast<std::size_t>(std::max(size, 0))), true};
  std::iota(world.members.begin(), world.members.end(), 0);
  return world;
}

std::shared_ptr<WorkTracker> join_group(c10d::Store& store, const GroupIdentity& group, int rank,
                                        std::int64_t timeout_ms, const JoinGuard& guard) {
  if (rank == 0) forget_successor(store, group);
  return WorkTracker::open(join(store, group, rank, timeout_ms, guard), group);
}

}  // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, const Options& options,
                 const JoinGuard& guard)
    : c10d::Backend(rank, size),
      store_(std::move(store)),
      options_(options),
      timeout_(options.timeout),
      tracker_(join_group(*store_, identity_of(options, size), rank,
                          timeout_ms(c10d::kUnsetTimeout), guard)) {
  init();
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
  switch (tracker_->health()) {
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
  tracker_->abort();
}

void Backend::shutdown() {
  const WithoutGil released;
  tracker_->close();
}

std::vector<int> Backend::global_ranks(const std::vector<int>& ranks) const {
  std::vector<int> found;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= getSize()) {
      fail(c10::str("cannot split rank ", rank, " from a group of ", getSize(), ", which has ",
                    list_global_ranks(members())));
    }
    found.push_back(members()[static_cast<std::size_t>(rank)]);
  }
  return found;
}

c10::intrusive_ptr<Backend> Backend::join_subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                                   const std::vector<int>& ranks,
                                                   const Options& options,
                                                   const JoinGuard& guard) const {
  const auto own = std::find(ranks.begin(), ranks.end(), getRank());
  if (own == ranks.end()) return nullptr;
  Options subgroup_options(getBackendName(), options.timeout);
  subgroup_options.group_name = options.group_name;
  const std::vector<int> part = global_ranks(ranks);
  subgroup_options.global_ranks_in_group.assign(part.begin(), part.end());
  return c10::make_intrusive<Backend>(store, static_cast<int>(own - ranks.begin()),
                                      static_cast<int>(ranks.size()), subgroup_options, guard);
}

// This joins through the store. huddle_split needs every rank of the parent group to call it, and
// PyTorch does not ensure that.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  return join_subgroup(store, ranks, *options, {});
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
  const auto survivor_options = getBackendOptions();
  if (options) survivor_options->timeout = options->timeout;
  const std::string& name = tracker_->identity().name;
  survivor_options->group_name = c10::str(name.substr(0, name.find('/')), "/", ranks.size());
  ShrinkArbiter arbiter(*store_, tracker_->identity(), global_ranks(ranks),
                        members()[static_cast<std::size_t>(getRank())]);
  auto survivors = join_subgroup(store_, ranks, *survivor_options, [&] { arbiter.poll(); });
  if (!survivors) return nullptr;
  // If this throws, `survivors` is destroyed, and so this rank leaves the new group.
  arbiter.claim(survivor_options->timeout);
  // PyTorch 2.15 expects the backend to abort the old group.
  if ((flags & kShrinkAbort) != 0) abort();
  return survivors;
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty({size}, options);
  return shared_empty({size}, options.dtype().toScalarType());
}

}  // namespace huddle::pytorch

#include "python/pytorch/backend.h"

#include <algorithm>
#include <iomanip>
#include <numeric>
#include <random>
#include <sstream>

#include "python/pytorch/interpreter.h"
#include "python/pytorch/memory.h"
#include "python/pytorch/shrink_arbiter.h"

namespace huddle::pytorch {
namespace {

/// PyTorch's SHRINK_ABORT, which only its Python source defines.
constexpr int kShrinkAbort = 1;

std::atomic<bool> has_replaced_gloo = false;

/// A handle holds the process's rank in `init_process_group`, or for a subgroup, in today's default
/// group.
std::string make_handle(const GroupIdentity& group, int group_rank) {
  if (group_rank < 0 || static_cast<std::size_t>(group_rank) >= group.members.size()) {
    fail(c10::str("there is no rank ", group_rank, " in a group of ", group.members.size()));
  }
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
                 c10::intrusive_ptr<BackendOptions> options)
    : BackendBase(rank, static_cast<int>(identity.members.size()), std::move(options)),
      store_(std::move(store)),
      timeout_(options_->timeout),
      identity_(std::move(identity)),
      handle_(make_handle(identity_, rank)) {
  if (options_->replaces_gloo()) has_replaced_gloo = true;
  init();
}

Backend::~Backend() {
  // Leaving may wait for the network.
  const WithoutGil released;
  tracker_.reset();
}

void Backend::connect(const JoinGuard& guard, std::string job) {
  if (getRank() == 0) forget_successor(*store_, identity_);
  const JoinRequest request{.rank = getRank(),
                            .timeout_ms = timeout_ms(c10d::kUnsetTimeout),
                            .guard = guard,
                            .job = std::move(job),
                            .store_address = address_of(*store_)};
  tracker_ = WorkTracker::open(join(*store_, identity_, request), identity_);
}

std::shared_ptr<WorkTracker> Backend::tracker() const {
  const std::lock_guard lock(tracker_mutex_);
  return tracker_;
}

std::shared_ptr<WorkTracker> Backend::joined_tracker() const {
  std::shared_ptr<WorkTracker> group = tracker();
  if (!group) {
    fail(
        "the group has not been initialized. With enable_reconfigure=True, or after a reconfigure "
        "has failed, call reconfigure() first");
  }
  return group;
}

std::int64_t Backend::timeout_ms(std::chrono::milliseconds call_timeout) const {
  if (call_timeout.count() >= 0) return std::max<std::int64_t>(call_timeout.count(), 1);
  const std::chrono::milliseconds group_timeout = timeout_;
  return group_timeout > kNoTimeout ? group_timeout.count() : -1;
}

const std::string Backend::getBackendName() const {
  // That release's flight recorder ignores a backend called "gloo", which should record itself.
  return HUDDLE_TORCH_HAS_COMPLETION_HOOKS ? "huddle" : options_->backend;
}

bool Backend::is_huddles_name(const std::string& name) {
  return name == "huddle" || (name == "gloo" && has_replaced_gloo);
}

// This returns a copy, because a split writes the new group's name and timeout into it.
c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() { return options_->clone(); }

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

// As on Gloo, whatever still holds the group can go on using it, such as a DDP model.
void Backend::shutdown() {
  const WithoutGil released;
  if (const auto group = tracker()) group->drain();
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

c10::intrusive_ptr<BackendOptions> Backend::options_for(const GroupIdentity& group,
                                                        std::chrono::milliseconds timeout) const {
  auto options = c10::make_intrusive<BackendOptions>(*options_);
  options->timeout = timeout;
  options->group_name = group.name;
  options->global_ranks_in_group.assign(group.members.begin(), group.members.end());
  return options;
}

c10::intrusive_ptr<Backend> Backend::join_subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                                   const std::vector<int>& ranks,
                                                   GroupIdentity group,
                                                   std::chrono::milliseconds timeout,
                                                   const JoinGuard& guard) const {
  const auto own = std::find(ranks.begin(), ranks.end(), getRank());
  if (own == ranks.end()) return nullptr;
  auto options = options_for(group, timeout);
  auto part = c10::make_intrusive<Backend>(store, static_cast<int>(own - ranks.begin()),
                                           std::move(group), std::move(options));
  part->connect(guard);
  return part;
}

// This joins through the store. huddle_split needs every rank of the parent group to call it, and
// PyTorch does not ensure that.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  GroupIdentity part = subgroup(ranks, options->group_name);
  part.label = options->group_desc;
  return join_subgroup(store, ranks, std::move(part), options->timeout, {});
}

c10::intrusive_ptr<c10d::Backend> Backend::merge(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const c10::intrusive_ptr<Options>& options,
                                                 const int& rank, const int& size) {
  const GroupIdentity group = GroupIdentity::standalone(options->group_name, size);
  auto merged =
      c10::make_intrusive<Backend>(store, rank, group, options_for(group, options->timeout));
  merged->connect({}, agree_on_job(*store));
  return merged;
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
  group.label = identity_.label;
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

#include "python/native/backend.h"

#include <algorithm>
#include <numeric>

#include "python/native/interpreter.h"
#include "python/native/memory.h"
#include "python/native/succession.h"

namespace huddle::pytorch {
namespace {

/// PyTorch's SHRINK_ABORT, which only its Python source defines.
constexpr int kShrinkAbort = 1;

Identity identity_of(const c10d::Backend::Options& options, int size) {
  const std::vector<std::uint64_t>& ranks = options.global_ranks_in_group;
  if (!ranks.empty()) return {options.group_name, {ranks.begin(), ranks.end()}};
  Identity world{"world", std::vector<int>(static_cast<std::size_t>(std::max(size, 0))), true};
  std::iota(world.members.begin(), world.members.end(), 0);
  return world;
}

std::shared_ptr<WorkQueue> join_channel(c10d::Store& store, const Identity& group, int rank,
                                        std::int64_t timeout_ms, const JoinGuard& guard) {
  if (rank == 0) forget_successor(store, group);
  return WorkQueue::open(join(store, group, rank, timeout_ms, guard), group);
}

}  // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, const Options& options,
                 const JoinGuard& guard)
    : c10d::Backend(rank, size),
      store_(std::move(store)),
      options_(options),
      timeout_(options.timeout),
      channel_(join_channel(*store_, identity_of(options, size), rank,
                            timeout_ms(c10d::kUnsetTimeout), guard)) {
  init();
}

std::int64_t Backend::timeout_ms(std::chrono::milliseconds of_call) const {
  if (of_call.count() >= 0) return std::max<std::int64_t>(of_call.count(), 1);
  const std::chrono::milliseconds of_group = timeout_;
  return of_group > kNoTimeout ? of_group.count() : -1;
}

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() {
  // A copy, because a split writes the new group's name and timeout into what it gets.
  auto copy = c10::make_intrusive<Options>(options_);
  copy->timeout = timeout_;
  return copy;
}

c10d::ErrorType Backend::getError() {
  const WithoutGil released;
  switch (channel_->health()) {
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
  channel_->abort();
}

void Backend::shutdown() {
  const WithoutGil released;
  channel_->close();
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

c10::intrusive_ptr<Backend> Backend::join_part(const c10::intrusive_ptr<c10d::Store>& store,
                                               const std::vector<int>& ranks,
                                               const Options& options,
                                               const JoinGuard& guard) const {
  const auto own = std::find(ranks.begin(), ranks.end(), getRank());
  if (own == ranks.end()) return nullptr;
  Options of_part(getBackendName(), options.timeout);
  of_part.group_name = options.group_name;
  const std::vector<int> part = global_ranks(ranks);
  of_part.global_ranks_in_group.assign(part.begin(), part.end());
  return c10::make_intrusive<Backend>(store, static_cast<int>(own - ranks.begin()),
                                      static_cast<int>(ranks.size()), of_part, guard);
}

// Through the store, not huddle_split: PyTorch does not make every rank of the parent call this.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  return join_part(store, ranks, *options, {});
}

// Not huddle_shrink, which finds the survivors itself. Here the caller says who they are.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded,
                                                  int flags,
                                                  const c10::intrusive_ptr<Options>& options) {
  std::vector<int> ranks;
  for (int rank = 0; rank < getSize(); ++rank) {
    if (std::find(excluded.begin(), excluded.end(), rank) == excluded.end()) ranks.push_back(rank);
  }
  const auto of_survivors = getBackendOptions();
  if (options) of_survivors->timeout = options->timeout;
  const std::string& name = channel_->identity().name;
  of_survivors->group_name = c10::str(name.substr(0, name.find('/')), "/", ranks.size());
  Succession succession(*store_, channel_->identity(), global_ranks(ranks),
                        members()[static_cast<std::size_t>(getRank())]);
  auto survivors = join_part(store_, ranks, *of_survivors, [&] { succession.poll(); });
  if (!survivors) return nullptr;
  // If this throws, this rank leaves the survivors' group as it lets go of it.
  succession.claim(of_survivors->timeout);
  // PyTorch 2.15 leaves this to the backend.
  if ((flags & kShrinkAbort) != 0) abort();
  return survivors;
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty({size}, options);
  return shared_empty({size}, options.dtype().toScalarType());
}

}  // namespace huddle::pytorch

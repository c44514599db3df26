#include "python/native/backend.h"

#include <algorithm>

#include "python/native/interpreter.h"
#include "python/native/join.h"
#include "python/native/memory.h"

namespace huddle::pytorch {
namespace {

std::string name_of(const c10d::Backend::Options& options) {
  return options.global_ranks_in_group.empty() ? "world" : options.group_name;
}

}  // namespace

Backend::Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, const Options& options)
    : c10d::Backend(rank, size),
      store_(std::move(store)),
      options_(options),
      timeout_(options.timeout),
      channel_(
          Channel::open(join(store_, name_of(options), rank, size, timeout_ms(c10d::kUnsetTimeout)),
                        name_of(options), options.global_ranks_in_group)) {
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

// Through the store, not huddle_split: PyTorch does not make every rank of the parent call this.
c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  const auto own = std::find(ranks.begin(), ranks.end(), getRank());
  if (own == ranks.end()) return nullptr;
  Options of_part(getBackendName(), options->timeout);
  of_part.group_name = options->group_name;
  const std::vector<std::uint64_t>& global = options_.global_ranks_in_group;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= getSize()) {
      fail(c10::str("cannot split rank ", rank, " from a group of ", getSize()));
    }
    const auto index = static_cast<std::size_t>(rank);
    of_part.global_ranks_in_group.push_back(global.empty() ? index : global[index]);
  }
  return c10::make_intrusive<Backend>(store, static_cast<int>(own - ranks.begin()),
                                      static_cast<int>(ranks.size()), of_part);
}

// Not huddle_shrink, which finds the survivors itself. Here the caller says who they are.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded,
                                                  int /*flags*/,
                                                  const c10::intrusive_ptr<Options>& options) {
  std::vector<int> ranks;
  for (int rank = 0; rank < getSize(); ++rank) {
    if (std::find(excluded.begin(), excluded.end(), rank) == excluded.end()) ranks.push_back(rank);
  }
  const auto of_survivors = getBackendOptions();
  if (options) of_survivors->timeout = options->timeout;
  const std::string& name = channel_->name();
  of_survivors->group_name = c10::str(name.substr(0, name.find('/')), "/", ranks.size());
  return split(store_, ranks, of_survivors);
}

at::Tensor Backend::allocateTensor(long size, at::TensorOptions options) {
  if (!options.device().is_cpu()) return at::empty({size}, options);
  return shared_empty({size}, options.dtype().toScalarType());
}

}  // namespace huddle::pytorch

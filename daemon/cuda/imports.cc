#include "daemon/cuda/imports.h"

#include "daemon/runtime/log.h"

namespace huddle::daemon::cuda {

void Imports::count_request() {
  if (++state_->unanswered > shm::kMaxUnansweredExports) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "a client has too many requests about GPUs at once");
  }
}

void Imports::add(const shm::AddExport& request) {
  count_request();
  if (request.id < shm::kFirstExport || state_->entries.contains(request.id)) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "an export has a number that is not free");
  }
  const auto on_done = [weak = std::weak_ptr(state_), id = request.id](const auto& failure) {
    if (const auto state = weak.lock()) state->settle(id, failure);
  };
  try {
    // The entry stays even if the helper cannot open it. That keeps the helper alive, so that it is
    // not started again for every failing export.
    HelperClient::Object object = client_.open(request.what, on_done);
    state_->entries[request.id] = {std::move(object)};
  } catch (const StatusError& error) {
    on_done(std::optional(error.message));
  }
}

void Imports::State::settle(std::uint64_t id, const std::optional<std::string>& failure) {
  --unanswered;
  if (const auto found = entries.find(id); found != entries.end()) found->second.is_open = !failure;
  if (failure && !std::exchange(has_warned, true)) {
    log::warn("cannot open a CUDA handle of pid ", pid, ", which takes a slower path: ", *failure);
  }
  reply(shm::ExportAnswer{id, !failure, failure.value_or("").substr(0, 200)});
}

void Imports::drop(const shm::DropExport& request) {
  count_request();
  state_->entries.erase(request.id);
  client_.after_closing([weak = std::weak_ptr(state_), id = request.id] {
    if (const auto state = weak.lock()) {
      --state->unanswered;
      state->reply(shm::ExportAnswer{id});
    }
  });
}

HelperClient::Object Imports::find(std::uint64_t id) const {
  const auto found = state_->entries.find(id);
  if (found == state_->entries.end() || !found->second.is_open) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "its GPU memory or event is not open");
  }
  return found->second.object;
}

}  // namespace huddle::daemon::cuda

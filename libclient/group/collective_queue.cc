#include "libclient/group/collective_queue.h"

#include <algorithm>

namespace huddle::client {

void CollectiveQueue::record_stream_event(QueuedCall& call) {
  try {
    context_.stream_events().record(call, call.in, call.out);
  } catch (const StatusError& mistake) {
    call.reject(mistake, context_.rank());
  }
}

void CollectiveQueue::add(const std::shared_ptr<QueuedCall>& call) {
  record_stream_event(*call);
  pending_.push_back(call);
  call->number = next_number_++;
  if (call->early_header) ++lane_calls_;
}

bool CollectiveQueue::try_fast_path(QueuedCall& call, Time latest_start) noexcept {
  call.number = next_number_;
  if (!call.schedule && !call.prepare) lane_.plan(call, call.schedule);
  if (!call.schedule || !errors().are_none() || !lane_.has_room_for(call)) {
    call.schedule.reset();
    return false;
  }
  const Time now = lane_.publish_header(call, call.schedule, /*is_oldest=*/true);
  if (now >= latest_start || !lane_.try_complete(call, *call.schedule, now) ||
      !errors().are_none()) {
    call.early_header = now;
    return false;
  }
  lane_.finish(call);
  // The entry need not be written, because the daemon reads none for a call that the rank has
  // finished.
  queues().submissions().posted.store(++next_number_, std::memory_order_release);
  lane_.wake_watchers();
  return true;
}

bool CollectiveQueue::step(Lock& lock) {
  if (pending_.empty()) return false;
  // This is read before the results are, since another thread may set the error during a copy.
  const bool was_failing = errors().collectives_error().has_value();
  const bool collected =
      posted_ != 0 && (pending_.front()->schedule ? progress_lane(lock) : collect(lock));
  const bool started = posted_ < pending_.size() && pending_[posted_]->awaits_start() &&
                       run_start_hook(*pending_[posted_], lock);
  // A call is posted before its input is copied, so that the daemon wakes up meanwhile.
  const bool posted = post();
  if (was_failing) {
    // A call that left the fast path published its header before it was posted. The other ranks
    // may have finished it since, and left. It has then succeeded, and the next step completes it.
    return collected || (posted && !has_failed(*pending_.front())) || fail_pending(lock) || started;
  }
  return fill(lock, /*is_speculative=*/false) || collected || started || posted;
}

bool CollectiveQueue::run_start_hook(QueuedCall& call, Lock& lock) {
  if (!may_post(call)) return false;
  const auto size = static_cast<int>(context_.roster().ranks.size());
  context_.unlocked_work().run(lock, [&] { call.hooks->start(call, context_.rank(), size); });
  call.hooks->stage = Hooks::Stage::kStarted;
  record_stream_event(call);
  return true;
}

bool CollectiveQueue::post() {
  const std::size_t before = posted_;
  bool needs_daemon = false;
  // Calls are posted even after collectives have failed, so that the daemon can count them. But
  // none is posted once the rank has given up on a daemon that might yet run it.
  while (errors().are_buffers_released() && posted_ < pending_.size()) {
    QueuedCall& call = *pending_[posted_];
    if ((call.hooks && call.hooks->stage != Hooks::Stage::kStarted) || !may_post(call)) break;
    const bool is_failing = errors().collectives_error().has_value();
    if (!is_failing && !lane_.has_room_for(call)) {
      // The call's turn has come, and only the daemon holds it up.
      if (posted_ == 0)
        call.deadline = std::min(call.deadline, deadline_after(Clock::now(), call.timeout_ms));
      break;
    }
    if (!prepare(call)) break;
    if (call.early_header) {
      last_post_ = *call.early_header;
    } else if (is_failing) {
      last_post_ = Clock::now();
    } else {
      lane_.plan(call, call.schedule);
      last_post_ = lane_.publish_header(call, call.schedule, /*is_oldest=*/posted_ == 0);
    }
    const std::size_t index = call.number % shm::kQueueDepth;
    if (call.rejection) queues().submissions().rejections[index].set(*call.rejection);
    std::copy(call.list.begin(), call.list.end(),
              queues().segment().list(queues().local_rank(), call.number));
    queues().submissions().entries[index] = {
        .signature = call.signature,
        .in = context_.refer_to(call.in),
        .out = context_.refer_to(call.out),
        .amount = call.schedule ? call.schedule->balance() : call.sparse_entries,
        .scale = call.scale,
        .timeout_ms = call.timeout_ms,
        .first_slot = call.first_slot,
        .rejected = call.rejection != nullptr,
        .lane_state = call.schedule ? call.schedule->state : shm::LaneState{},
        .fallback = call.fallback,
        .event = call.event};
    queues().submissions().posted.store(call.number + 1);
    lane_.wake_watchers();
    call.deadline = deadline_after(last_post_, call.timeout_ms);
    ++posted_;
    if (call.schedule && !call.early_header) ++lane_calls_;
    needs_daemon |= !call.schedule;
    is_urgent_ |= call.schedule && call.deadline < last_post_ + 4 * shm::kLongestHeartbeatInterval;
  }
  if (needs_daemon) queues().ring();
  return posted_ != before;
}

bool CollectiveQueue::has_background_work() const {
  // The last rank to post a call must read the lane headers, and ring if the call is the daemon's.
  if (lane_calls_ != 0 &&
      (pending_.size() > 1 || pending_.front()->schedule->state != shm::LaneState::kCopiedIn ||
       !pending_.front()->schedule->has_polled)) {
    return true;
  }
  return posted_ < pending_.size() || stager_.has_background_work();
}

void CollectiveQueue::avoid_progress_thread(Lock& lock) {
  if (lane_calls_ != 1 || pending_.size() != 1 || context_.unlocked_work().is_running()) return;
  if (pending_.front()->schedule->state != shm::LaneState::kCopiedIn || progress_lane(lock)) return;
  // If another rank declines the lane, the daemon will need the input when no thread may be here to
  // copy it, so it is staged now. The rank that declines rings. In case it did so during the copy,
  // this rank reads the headers again afterwards, and then rings too.
  if (!errors().collectives_error() && fill(lock, /*is_speculative=*/true)) progress_lane(lock);
}

bool CollectiveQueue::has_failed(const QueuedCall& call) const {
  return errors().collectives_error() && call.number >= queues().completions().completed.load();
}

bool CollectiveQueue::progress_lane(Lock& lock) {
  QueuedCall& call = *pending_.front();
  if (has_failed(call)) return false;
  switch (lane_.advance(call, *call.schedule, lock)) {
    case Lane::Outcome::kWaiting:
      call.schedule->has_polled = true;
      return false;
    case Lane::Outcome::kProgressed:
      return true;
    case Lane::Outcome::kForDaemon:
      call.schedule.reset();
      --lane_calls_;
      queues().ring();
      return true;
    case Lane::Outcome::kDone:
      break;
  }
  // This rank may have been stopped in the middle of the call, and the group failed because of it.
  errors().poll();
  if (has_failed(call)) return true;
  lane_.finish(call);
  finish_oldest(std::nullopt, lock);
  // The daemon holds its own calls back until the lane calls before them have finished.
  if (posted_ != 0 && !pending_.front()->schedule) queues().ring();
  return true;
}

bool CollectiveQueue::may_post(const QueuedCall& call) const {
  // The daemon overlaps the calls that are posted, so one that conflicts with any of them waits
  // here.
  const auto end = pending_.begin() + static_cast<std::ptrdiff_t>(posted_);
  return posted_ < shm::kQueueDepth &&
         std::none_of(pending_.begin(), end,
                      [&](const auto& earlier) { return call.conflicts_with(*earlier); });
}

bool CollectiveQueue::prepare(QueuedCall& call) {
  try {
    if (!context_.stream_events().admit(call, {&call.in, &call.out})) return false;
    if (call.prepare) std::exchange(call.prepare, nullptr)(call, copier_);
  } catch (const StatusError& mistake) {
    const char* subject =
        mistake.status == HUDDLE_ERROR_ARGUMENT ? "" : "a buffer that cannot be used: ";
    call.reject(StatusError(mistake.status, subject + mistake.message), context_.rank());
  }
  stager_.assign_slots(call);
  return true;
}

bool CollectiveQueue::collect(Lock& lock) {
  const shm::CompletionQueue& completion_queue = queues().completions();
  const std::uint64_t completed = completion_queue.completed.load(std::memory_order_acquire);

  bool worked = false;
  while (posted_ != 0 && pending_.front()->number < completed && !pending_.front()->schedule) {
    QueuedCall& call = *pending_.front();
    const shm::Completion& completion =
        completion_queue.completions[call.number % shm::kQueueDepth];
    if (completion.status != HUDDLE_OK) {
      finish_oldest(completion.get(), lock);
    } else {
      std::optional<StatusError> error;
      if (call.drained < call.slicing.slices()) error = stager_.drain(call, lock);
      if (!error && call.drained < call.slicing.slices()) return true;
      finish_oldest(call.deliver ? deliver(call, lock) : error, lock);
    }
    worked = true;
  }
  if (errors().collectives_error() || posted_ == 0 || pending_.front()->schedule) return worked;

  QueuedCall& call = *pending_.front();
  const std::uint64_t finished = completion_queue.progress.load(std::memory_order_acquire) -
                                 shm::CompletionQueue::progress_of(call.number, 0);
  // The difference is beyond 32 bits if the progress is that of another call.
  if (finished > UINT32_MAX || call.drained >= std::min<std::uint64_t>(finished, call.filled)) {
    return worked;
  }
  return !stager_.drain(call, lock) || worked;
}

bool CollectiveQueue::fill(Lock& lock, bool is_speculative) {
  for (std::size_t i = 0; stager_.has_calls() && i < posted_; ++i) {
    QueuedCall& call = *pending_[i];
    if (call.filled == call.slicing.slices()) continue;
    if ((call.schedule && !is_speculative) || !stager_.fill(call, lock)) return false;
    if (!is_speculative) queues().ring();
    return true;
  }
  return false;
}

std::optional<StatusError> CollectiveQueue::deliver(QueuedCall& call, Lock& lock) {
  try {
    context_.unlocked_work().run(lock, [&] {
      // The daemon sent the result before it wrote the completion, so this does not wait.
      const auto result = context_.daemon().expect<shm::SparseResult>(Time());
      call.deliver(shm::Mapping(context_.daemon().take_descriptor()), result.entries);
    });
  } catch (const StatusError& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return StatusError(HUDDLE_ERROR_QUOTA, "out of memory");
  }
  return std::nullopt;
}

void CollectiveQueue::finish_oldest(const std::optional<StatusError>& error, Lock& lock) {
  // The call stays in the queue while its hook runs, so that those that depend on it still wait.
  if (const QueuedCall& oldest = *pending_.front(); oldest.hooks) {
    oldest.hooks->stage = Hooks::Stage::kFinishing;
    const std::optional<StatusError> outcome = context_.outcome_of(oldest, error);
    context_.unlocked_work().run(lock, [&] { oldest.hooks->finish(outcome); });
  }
  const std::shared_ptr<QueuedCall> call = std::move(pending_.front());
  pending_.pop_front();
  if (posted_ != 0) --posted_;
  if (call->schedule) --lane_calls_;
  is_urgent_ &= lane_calls_ != 0;
  stager_.release_slots(*call);
  if (error && error->status == HUDDLE_ERROR_QUOTA) stager_.keep_narrow();
  for (Buffer* buffer : {&call->in, &call->out}) {
    // The daemon may have had no room to map the segment, so the next call must send it again.
    if (error && error->status == HUDDLE_ERROR_QUOTA && buffer->allocation) {
      context_.daemon().mark_unshared(buffer->allocation->segment->id());
    }
    *buffer = {};
  }
  context_.finish(*call, error);
}

bool CollectiveQueue::fail_pending(Lock& lock) {
  bool any = false;
  // A start hook runs even in a failed group, since the error has to name the collective.
  for (; !pending_.empty() && !pending_.front()->awaits_start(); any = true) {
    const QueuedCall& call = *pending_.front();
    finish_oldest(posted_ == 0 ? *errors().collectives_error()
                               : errors().mark_if_unconfirmed(*errors().collectives_error(),
                                                              {&call.in, &call.out}),
                  lock);
  }
  return any;
}

Operation* CollectiveQueue::find(std::uint64_t number) const {
  for (const std::shared_ptr<QueuedCall>& call : pending_) {
    if (call->number == number) return call.get();
  }
  return nullptr;
}

Operation* CollectiveQueue::most_urgent() const {
  Operation* urgent = nullptr;
  const std::uint64_t completed = queues().completions().completed.load();
  for (std::size_t i = 0; i < std::min(posted_ + 1, pending_.size()); ++i) {
    if (pending_[i]->number < completed) continue;
    if (urgent == nullptr || pending_[i]->deadline < urgent->deadline) urgent = pending_[i].get();
  }
  return urgent;
}

}  // namespace huddle::client

#include "python/arrays/call.h"

#include <array>
#include <unordered_map>

#include "python/arrays/group.h"

namespace huddle::arrays {
namespace {

struct DroppedCalls {
  std::unordered_map<std::uint64_t, std::unique_ptr<Call>> calls;
  std::uint64_t last_token = 0;
  Waker ended;
};

/// The GIL guards this. It is never destroyed, because its calls may outlast Python.
DroppedCalls* dropped = nullptr;

}  // namespace

Call::Call(Group& group, Issuer issuer, bool is_collective)
    : group_(group), issuer_(issuer), is_collective_(is_collective) {}

Call::~Call() {
  if (is_counted_) --group_.pending_calls;
  huddle_request_free(request_);
  huddle_sparse_free(sparse_out);
}

void Call::refuse(std::string mistake) {
  mistake_ = std::move(mistake);
  options.mistake = mistake_.c_str();
  in = {};
  out = {};
  indices = {};
}

huddle_status Call::issue(huddle_group* group) {
  handle_ = group;
  if (!is_collective_ || !(in.is_copied() || out.is_copied() || indices.is_copied())) {
    in.pack();
    return issuer_(*this, group, &request_);
  }
  // The copies are made at the call's turn, since earlier calls may still be writing the arrays.
  const std::array ranges{in.range(false), indices.range(false), out.range(true)};
  const huddle_hooks hooks{.struct_size = sizeof(huddle_hooks),
                           .context = this,
                           .start = start_hook,
                           .finish = finish_hook,
                           .ranges = ranges.data(),
                           .range_count = ranges.size()};
  return huddle_enqueue(group, &hooks, &request_);
}

void Call::start_hook(void* context, huddle_request** slot) {
  Call& call = *static_cast<Call*>(context);
  call.in.pack();
  call.indices.pack();
  call.issuer_(call, call.handle_, slot);
}

void Call::finish_hook(void* context, huddle_status status, int /*culprit*/,
                       const char* /*message*/) {
  if (status == HUDDLE_OK) static_cast<Call*>(context)->out.unpack();
}

nb::object Call::run() {
  options.flags |= HUDDLE_CALL_WAIT_FOLLOWS;
  count_as_pending();
  huddle_status status = HUDDLE_OK;
  {
    // Most calls end within this first wait, and so release the GIL only once.
    const Group::Use use(group_);
    status = issue(use.get());
    if (status == HUDDLE_OK) status = huddle_wait(request_, python::kSignalInterval.count());
  }
  if (status == HUDDLE_PENDING) {
    await(Clock::time_point::max());
  } else {
    collect(status);
  }
  return outcome();
}

void Call::start() {
  huddle_status status = HUDDLE_OK;
  {
    const Group::Use use(group_);
    status = issue(use.get());
  }
  check(status);
  group_object_ = nb::find(group_);
  count_as_pending();
}

void Call::count_as_pending() {
  is_counted_ = true;
  ++group_.pending_calls;
}

bool Call::await(Clock::time_point deadline) {
  if (is_collected_) return true;
  huddle_status status = HUDDLE_PENDING;
  const auto has_ended = [&](std::chrono::milliseconds limit) {
    int done = 1;
    // Unlike a wait of 0, a test starts the timeout of a send or a receive.
    status =
        limit.count() == 0 ? huddle_test(request_, &done) : huddle_wait(request_, limit.count());
    return done != 0 && status != HUDDLE_PENDING;
  };
  // Only an abort keeps the arrays from being written after the wait has raised.
  const auto give_up = [&] {
    group_.abort();
    const WithoutGil released;
    status = huddle_wait(request_, -1);
  };
  try {
    if (!wait_interruptibly(has_ended, give_up, deadline)) return false;
  } catch (const nb::python_error&) {
    collect(status);
    throw;
  }
  collect(status);
  return true;
}

void Call::collect(huddle_status status) {
  // Several threads may have waited.
  if (std::exchange(is_collected_, true)) return;
  if (std::exchange(is_counted_, false)) --group_.pending_calls;
  if (status != HUDDLE_OK) failure_ = Failure::last(status);
  if (status == HUDDLE_ERROR_UNCONFIRMED) {
    in.leak();
    out.leak();
  }
  if (status == HUDDLE_OK && !is_collective_) out.unpack();
}

nb::object Call::outcome() {
  is_seen_ = true;
  if (failure_) {
    group_.note_error();
    throw *failure_;
  }
  // This call may have read what an earlier one has failed to write.
  Pending::release_dropped();
  group_.throw_unseen_failure();
  if (make_result != nullptr) result = std::exchange(make_result, nullptr)(*this);
  return result;
}

Completion& Call::completion() {
  if (completion_) return *completion_;
  completion_ = std::make_shared<Completion>();
  const auto end = [](void* context) {
    const std::unique_ptr<std::shared_ptr<Completion>> owner(
        static_cast<std::shared_ptr<Completion>*>(context));
    (*owner)->end();
  };
  auto* const context = new std::shared_ptr(completion_);
  if (huddle_notify(request_, end, context) != HUDDLE_OK) end(context);
  return *completion_;
}

void Call::collect_unseen() {
  if (!is_collected_) collect(huddle_wait(request_, 0));
  if (failure_ && !is_seen_) group_.fail(*failure_);
}

Pending::Pending(std::unique_ptr<Call> call) {
  if (dropped == nullptr) dropped = new DroppedCalls;
  call->start();
  call_ = std::move(call);
}

Pending::~Pending() {
  if (!call_) return;
  if (call_->is_collected()) {
    call_->collect_unseen();
    return;
  }
  const std::uint64_t token = ++dropped->last_token;
  Call& call = *(dropped->calls[token] = std::move(call_));
  call.completion().then_post(dropped->ended, token);
}

nb::object Pending::wait(std::optional<double> timeout) {
  constexpr double kCentury = 100 * 365 * 86'400.0;
  const Clock::time_point deadline =
      timeout && *timeout < kCentury
          ? Clock::now() + std::chrono::ceil<Clock::duration>(
                               std::chrono::duration<double>(std::max(*timeout, 0.0)))
          : Clock::time_point::max();
  if (call_->await(deadline)) return call_->outcome();
  PyErr_SetString(PyExc_TimeoutError, "the wait has timed out, and the call is still pending");
  throw nb::python_error();
}

void Pending::then_post(const Waker& waker, std::uint64_t token) {
  call_->completion().then_post(waker, token);
}

void Pending::release_dropped() {
  if (dropped == nullptr) return;
  for (const std::uint64_t token : dropped->ended.take()) {
    dropped->calls.extract(token).mapped()->collect_unseen();
  }
}

}  // namespace huddle::arrays

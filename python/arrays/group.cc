#include "python/arrays/group.h"

#include <cmath>
#include <future>
#include <thread>

#include "base/blocked_signals.h"
#include "python/arrays/call.h"

namespace huddle::arrays {
namespace {

using OwnedGroup = std::unique_ptr<huddle_group, huddle_status (*)(huddle_group*)>;

const char* text_or_null(const Group::Name& text) { return text ? text->c_str() : nullptr; }

/// The C API's functions that make groups block until they are done. So this runs `make` on a
/// thread of its own, which leaves the new group if Ctrl-C has ended the wait for it.
huddle_group* make_interruptibly(auto make, const auto& give_up) {
  std::packaged_task<OwnedGroup()> task([make = std::move(make)] {
    huddle_group* made = nullptr;
    check(make(&made));
    return OwnedGroup(made, huddle_leave);
  });
  std::future<OwnedGroup> made = task.get_future();
  {
    const BlockedSignals blocked;
    std::thread(std::move(task)).detach();
  }
  wait_interruptibly([&](auto limit) { return made.wait_for(limit) == std::future_status::ready; },
                     give_up);
  return made.get().release();
}

}  // namespace

std::int64_t timeout_ms(std::optional<double> seconds) {
  if (!seconds) return 0;
  if (!(*seconds > 0))
    reject("the timeout ", *seconds, ", which is not a positive number of seconds");
  return *seconds > 1e12 ? -1 : static_cast<std::int64_t>(std::ceil(*seconds * 1000));
}

Group::Group(huddle_group* joined)
    : handle_(joined, huddle_leave), rank_(huddle_rank(joined)), size_(huddle_size(joined)) {}

Group::~Group() {
  if (!handle_) return;
  const WithoutGil released;
  handle_.reset();
}

Group Group::join(std::optional<int> rank, std::optional<int> size, const Name& name,
                  const Name& store, std::optional<double> timeout, const Name& job,
                  bool allow_minority) {
  if (rank.has_value() != size.has_value()) reject("only one of rank and size");
  if (size && *size < 1) reject("the size ", *size);
  const auto make = [=, limit = timeout_ms(timeout)](huddle_group** made) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.rank = rank.value_or(0);
    options.size = size.value_or(0);
    options.name = text_or_null(name);
    options.store_url = text_or_null(store);
    options.timeout_ms = limit;
    options.job = text_or_null(job);
    options.flags = allow_minority ? HUDDLE_JOIN_ALLOW_MINORITY : 0;
    return huddle_join(&options, made);
  };
  return Group(make_interruptibly(make, [] {}));
}

const std::shared_ptr<huddle_group>& Group::handle() {
  if (!handle_) throw Failure(HUDDLE_ERROR_ARGUMENT, "this rank has left the group");
  throw_unseen_failure();
  return handle_;
}

void Group::throw_unseen_failure() {
  if (!unseen_failure_) return;
  is_failure_known_ = true;
  throw *unseen_failure_;
}

void Group::note_error() {
  if (handle_ && huddle_check(handle_.get()) != HUDDLE_OK) is_failure_known_ = true;
}

std::optional<Group> Group::derive(const auto& make) {
  Pending::release_dropped();
  huddle_group* const made = make_interruptibly(
      [make, parent = handle()](huddle_group** into) { return make(parent.get(), into); },
      [this] { abort(); });
  std::optional<Group> derived = made != nullptr ? std::optional(Group(made)) : std::nullopt;
  Pending::release_dropped();
  throw_unseen_failure();
  return derived;
}

std::optional<Group> Group::split(std::optional<int> color, int key, const Name& name) {
  return derive([=](huddle_group* parent, huddle_group** made) {
    return huddle_split(parent, color.value_or(-1), key, text_or_null(name), made);
  });
}

Group Group::shrink() {
  // A failed group can be shrunk, whoever has seen its failure.
  is_failure_known_ = true;
  unseen_failure_.reset();
  return derive(huddle_shrink).value();
}

Group Group::grow(std::optional<int> size, const Name& store, std::optional<double> timeout) {
  const auto make = [=, limit = timeout_ms(timeout)](huddle_group* parent, huddle_group** made) {
    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    options.size = size.value_or(0);
    options.store_url = text_or_null(store);
    options.timeout_ms = limit;
    return huddle_grow(parent, &options, made);
  };
  return derive(make).value();
}

void Group::check_health() {
  Pending::release_dropped();
  const Use use(*this);
  check(huddle_check(use.get()));
}

void Group::abort() {
  is_failure_known_ = true;
  std::shared_ptr<huddle_group> group = handle_;
  if (!group) return;
  const WithoutGil released;
  // If this fails, the calls that it ends report the same error.
  huddle_abort(group.get());
  group.reset();
}

void Group::fail(const Failure& unseen) {
  if (is_failure_known_ || unseen_failure_) return;
  unseen_failure_.emplace(unseen.status,
                          concat("nobody waited for an earlier call, and ", unseen.what()),
                          unseen.culprit);
  if (handle_ && huddle_check(handle_.get()) == HUDDLE_OK) abort();
  is_failure_known_ = false;
}

void Group::leave() {
  release();
  if (!is_failure_known_) throw_unseen_failure();
}

void Group::release() {
  if (!handle_) return;
  // Leaving waits for the pending calls. After Ctrl-C it goes on in the background.
  auto owner = std::make_shared<std::shared_ptr<huddle_group>>(std::move(handle_));
  const auto let_go = [owner](huddle_group** /*none*/) {
    owner->reset();
    return HUDDLE_OK;
  };
  make_interruptibly(let_go, [] {});
  Pending::release_dropped();
}

void Group::exit(bool has_raised) {
  Pending::release_dropped();
  if (!has_raised) return leave();
  is_failure_known_ = true;
  if (pending_calls != 0) abort();
  release();
}

}  // namespace huddle::arrays

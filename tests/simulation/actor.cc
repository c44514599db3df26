#include "tests/simulation/actor.h"

#include <ctime>

namespace huddle::simulation {
namespace {

thread_local Actor* current_actor = nullptr;

/// Unwinds a killed actor. It is not a std::exception, so that Huddle's own handlers let it
/// through.
struct Killed {};

void await_post(sem_t& semaphore) {
  while (sem_wait(&semaphore) != 0) {
  }
}

}  // namespace

Actor::Actor(Time start, std::function<void()> body) : wakes_at_(start) {
  sem_init(&turn_begins_, 0, 0);
  sem_init(&turn_ends_, 0, 0);
  thread_ = std::thread([this, body = std::move(body)] {
    current_actor = this;
    await_post(turn_begins_);
    try {
      if (!is_killed_) body();
    } catch (const Killed&) {
      // The schedule has killed this rank, and the exception has unwound its stack.
    }
    has_ended_ = true;
    sem_post(&turn_ends_);
  });
}

Actor::~Actor() {
  kill();
  while (!has_ended_) take_turn();
  thread_.join();
  sem_destroy(&turn_begins_);
  sem_destroy(&turn_ends_);
}

void Actor::take_turn() {
  sem_post(&turn_begins_);
  await_post(turn_ends_);
}

void Actor::pause(Time until) {
  wakes_at_ = until;
  sem_post(&turn_ends_);
  await_post(turn_begins_);
}

void Actor::yield(Time until) {
  current_actor->pause(until);
  if (current_actor->is_killed_) throw Killed();
}

void Actor::wait(std::function<bool()> is_over, Time deadline) {
  current_actor->wait_is_over_ = std::move(is_over);
  yield(deadline);
  current_actor->wait_is_over_ = nullptr;
}

bool Actor::can_run() const {
  return !has_ended_ && (wakes_at_ <= Clock::now() || (wait_is_over_ && wait_is_over_()));
}

bool sleep_if_actor(Duration length) {
  if (current_actor != nullptr) current_actor->pause(Clock::now() + length);
  return current_actor != nullptr;
}

extern "C" int __real_nanosleep(const timespec* length, timespec* left);
extern "C" int __wrap_nanosleep(const timespec* length, timespec* left) {
  const auto time = std::chrono::seconds(length->tv_sec) + Duration(length->tv_nsec);
  return sleep_if_actor(time) ? 0 : __real_nanosleep(length, left);
}

}  // namespace huddle::simulation

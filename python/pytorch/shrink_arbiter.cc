#include "python/pytorch/shrink_arbiter.h"

#include <c10/util/hash.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <set>
#include <sstream>
#include <thread>
#include <utility>

#include "python/pytorch/errors.h"
#include "python/pytorch/interpreter.h"
#include "python/pytorch/join.h"

namespace huddle::pytorch {
namespace {

/// How long a minority waits for a majority's first heartbeat, and for each next one.
constexpr std::chrono::seconds kMajorityHeadStart{2};
constexpr std::chrono::milliseconds kHeartbeatInterval{400};

std::string successor_key(const GroupIdentity& group) {
  const std::string members = c10::sha1(list_global_ranks(group.members)).str();
  return c10::str("huddle/", group.name, "/successor/", members);
}

/// A tie goes to the side that has the parent's rank 0.
bool is_majority(const GroupIdentity& parent, const std::vector<int>& survivors) {
  const std::size_t excluded = parent.members.size() - survivors.size();
  return survivors.size() > excluded ||
         (survivors.size() == excluded && survivors.front() == parent.members.front());
}

/// Returns the key's value, or "" if it is absent or the store has failed. The join or the claim
/// will report such a failure.
std::string peek(c10d::Store& store, const std::string& key) {
  try {
    return store.check({key}) ? store.get_to_str(key) : "";
  } catch (const std::exception&) {
    return "";
  }
}

/// Only the error's message shows that a store written in Python lacks a method.
bool says_not_implemented(const std::exception& error) {
  const std::string message = message_of(error);
  return message.find("Not implemented") != std::string::npos ||
         message.starts_with("NotImplementedError");
}

/// Sets the key unless it has a value, and returns the value that it then has. Returns nothing if
/// the store has no compareSet.
std::optional<std::string> set_once(c10d::Store& store, const std::string& key,
                                    const std::string& value) {
  try {
    return store.compareSet(key, std::string(), value);
  } catch (const std::exception& error) {
    if (says_not_implemented(error)) return std::nullopt;
    throw;
  }
}

}  // namespace

void forget_successor(c10d::Store& store, const GroupIdentity& group) {
  const WithoutGil released;
  const std::string key = successor_key(group);
  try {
    if (!store.check({key})) return;
    // compareSet treats an empty value as absent, which helps with stores that cannot delete a key.
    store.set(key, std::string());
    store.deleteKey(key);
  } catch (const std::exception&) {
    // The join reports a store that has failed. At worst, a stale key makes a later shrink fail.
  }
}

ShrinkArbiter::ShrinkArbiter(c10d::Store& store, const GroupIdentity& parent,
                             std::vector<int> survivors, int own_rank)
    : store_(store),
      parent_(parent),
      survivors_(std::move(survivors)),
      own_rank_(own_rank),
      successor_key_(successor_key(parent)),
      heartbeat_key_(successor_key_ + "-heartbeat"),
      is_majority_(is_majority(parent, survivors_)) {}

void ShrinkArbiter::poll() {
  const std::string successor = peek(store_, successor_key_);
  if (!successor.empty()) refuse_unless_successor(successor);
  if (is_majority_ && Clock::now() >= next_heartbeat_) send_heartbeat();
}

void ShrinkArbiter::claim(std::chrono::milliseconds timeout) {
  const WithoutGil released;
  if (!is_majority_) yield_to_a_majority(timeout);

  std::optional<std::string> successor;
  try {
    successor = set_once(store_, successor_key_, list_global_ranks(survivors_));
  } catch (const std::exception& error) {
    // Not even a majority may go on, since a minority may still reach the store.
    refuse(c10::str("the store has failed: ", message_of(error), note_on_host(store_)));
  }
  if (successor) {
    refuse_unless_successor(*successor);
  } else if (!is_majority_) {
    refuse(c10::str("they are no majority of ", list_global_ranks(parent_.members),
                    ", and a store with no compare_set cannot tell whether the others go on"));
  }
}

// A heartbeat is a token that differs each time, followed by the ranks that the majority excludes.
void ShrinkArbiter::send_heartbeat() {
  next_heartbeat_ = Clock::now() + kHeartbeatInterval;
  std::set<int> excluded(parent_.members.begin(), parent_.members.end());
  for (const int rank : survivors_) excluded.erase(rank);
  try {
    store_.set(heartbeat_key_, c10::str(own_rank_, "@", next_heartbeat_.time_since_epoch().count(),
                                        " ", c10::Join(" ", excluded)));
  } catch (const std::exception&) {
    // The join reports a store that has failed.
  }
}

bool ShrinkArbiter::is_excluded_by(const std::string& heartbeat) const {
  std::istringstream fields(heartbeat.substr(heartbeat.find(' ') + 1));
  const std::set<int> excluded(std::istream_iterator<int>{fields}, {});
  return std::ranges::all_of(survivors_, [&](int rank) { return excluded.contains(rank); });
}

void ShrinkArbiter::yield_to_a_majority(std::chrono::milliseconds timeout) const {
  const Clock::time_point start = Clock::now();
  // The heartbeat may be from a process that has ended, so only a change counts.
  std::string heartbeat = peek(store_, heartbeat_key_);
  for (Clock::time_point heard = start; Clock::now() < heard + kMajorityHeadStart;) {
    std::this_thread::sleep_for(kSignalInterval);
    check_ctrl_c();
    if (!peek(store_, successor_key_).empty()) return;
    const std::string before = std::exchange(heartbeat, peek(store_, heartbeat_key_));
    // A majority that includes one of these survivors can never form, so it is not waited for.
    if (heartbeat == before || !is_excluded_by(heartbeat)) continue;
    heard = Clock::now();
    if (std::chrono::duration_cast<std::chrono::milliseconds>(heard - start) > timeout) {
      refuse(c10::str("a majority that excludes them is still gathering after ", timeout.count(),
                      " ms, and only one side may go on"));
    }
  }
}

void ShrinkArbiter::refuse_unless_successor(const std::string& successor) const {
  if (successor == list_global_ranks(survivors_)) return;
  refuse(c10::str("it has been shrunk to ", successor, ", and only one side may go on"));
}

void ShrinkArbiter::refuse(const std::string& reason) const {
  fail(c10::str("shrinking group \"", parent_.name, "\" to ", list_global_ranks(survivors_),
                " failed: ", reason));
}

}  // namespace huddle::pytorch

#include "python/native/succession.h"

#include <c10/util/hash.h>

#include <optional>
#include <thread>

#include "python/native/errors.h"
#include "python/native/interpreter.h"
#include "python/native/join.h"

namespace huddle::pytorch {
namespace {

/// How long a minority leaves a majority to claim first.
constexpr std::chrono::seconds kMajoritysLead{2};

std::string successor_key(const Identity& group) {
  const std::string members = c10::sha1(list_global_ranks(group.members)).str();
  return c10::str("huddle/", group.name, "/successor/", members);
}

/// A tie goes to the side that has the parent's rank 0.
bool is_majority(const Identity& parent, const std::vector<int>& survivors) {
  const std::size_t excluded = parent.members.size() - survivors.size();
  return survivors.size() > excluded ||
         (survivors.size() == excluded && survivors.front() == parent.members.front());
}

void yield_to_a_majority() {
  const auto end = std::chrono::steady_clock::now() + kMajoritysLead;
  while (std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(kSignalInterval);
    check_signals();
  }
}

/// Only its words tell that a store written in Python lacks a method.
bool says_not_implemented(const std::exception& error) {
  const std::string words = words_of(error);
  return words.find("Not implemented") != std::string::npos ||
         words.starts_with("NotImplementedError");
}

/// Sets the key unless it has a value, and gives its value. A store with no compareSet gives none.
std::optional<std::string> set_once(c10d::Store& store, const std::string& key,
                                    const std::string& value) {
  try {
    return store.compareSet(key, std::string(), value);
  } catch (const std::exception& error) {
    if (says_not_implemented(error)) return std::nullopt;
    throw;
  }
}

[[noreturn]] void refuse(const Identity& parent, const std::vector<int>& survivors,
                         const std::string& reason) {
  fail(c10::str("shrinking group \"", parent.name, "\" to ", list_global_ranks(survivors),
                " failed: ", reason));
}

void refuse_unless_successor(const Identity& parent, const std::vector<int>& survivors,
                             const std::string& successor) {
  if (successor == list_global_ranks(survivors)) return;
  refuse(parent, survivors,
         c10::str("it has been shrunk to ", successor, ", and only one side may go on"));
}

}  // namespace

void forget_successor(c10d::Store& store, const Identity& group) {
  const WithoutGil released;
  const std::string key = successor_key(group);
  try {
    if (!store.check({key})) return;
    // To compareSet an empty value is as good as none, and not every store can delete a key.
    store.set(key, std::string());
    store.deleteKey(key);
  } catch (const std::exception&) {
    // The join reports a store that has failed. An old claim can only refuse a shrink.
  }
}

void refuse_if_succeeded(c10d::Store& store, const Identity& parent,
                         const std::vector<int>& survivors) {
  const std::string key = successor_key(parent);
  std::string successor;
  try {
    if (store.check({key})) successor = store.get_to_str(key);
  } catch (const std::exception&) {
    // The join reports a store that has failed.
  }
  if (!successor.empty()) refuse_unless_successor(parent, survivors, successor);
}

void claim_succession(c10d::Store& store, const Identity& parent,
                      const std::vector<int>& survivors) {
  const WithoutGil released;
  const bool outnumbers = is_majority(parent, survivors);
  if (!outnumbers) yield_to_a_majority();

  std::optional<std::string> successor;
  try {
    successor = set_once(store, successor_key(parent), list_global_ranks(survivors));
  } catch (const std::exception& error) {
    // Not even a majority may go on, since a minority may still reach the store.
    refuse(parent, survivors,
           c10::str("the store has failed: ", words_of(error), note_on_host(store)));
  }
  if (successor) {
    refuse_unless_successor(parent, survivors, *successor);
  } else if (!outnumbers) {
    refuse(parent, survivors,
           c10::str("they are no majority of ", list_global_ranks(parent.members),
                    ", and a store with no compare_set cannot tell whether the others go on"));
  }
}

}  // namespace huddle::pytorch

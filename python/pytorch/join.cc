#include "python/pytorch/join.h"

#include <cstdlib>
#include <cstring>
#include <optional>
#include <random>
#include <torch/csrc/distributed/c10d/FileStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "python/pytorch/culprits.h"
#include "python/pytorch/interpreter.h"

namespace huddle::pytorch {
namespace {

using Bytes = std::vector<std::uint8_t>;

/// Implements Huddle's store callbacks with a c10d::Store. Only the joining thread uses it.
class StoreAdapter {
 public:
  StoreAdapter(c10d::Store& store, const JoinGuard& guard) : store_(store), guard_(guard) {}

  huddle_store_callbacks callbacks() {
    return {.struct_size = sizeof(huddle_store_callbacks),
            .context = this,
            .set = set,
            .wait_get = wait_get,
            .remove = remove,
            .last_error = [](void* self) { return of(self).last_error_.c_str(); }};
  }

  /// What a signal handler or the guard raised, if that is why the join failed.
  const std::exception_ptr& interruption() const { return interruption_; }
  bool has_failed() const { return !last_error_.empty(); }

 private:
  static StoreAdapter& of(void* context) { return *static_cast<StoreAdapter*>(context); }

  static huddle_status set(void* self, const char* key, const void* value, std::size_t size) {
    const auto* bytes = static_cast<const std::uint8_t*>(value);
    return of(self).guarded([&] {
      of(self).store_.set(key, Bytes(bytes, bytes + size));
      of(self).mark(key);
      return HUDDLE_OK;
    });
  }

  /// Checks for the key once, and relies on Huddle to ask again. c10d's own wait cannot be
  /// interrupted, and logs a warning when it times out.
  static huddle_status wait_get(void* self, const char* key, std::int64_t /*timeout_ms*/,
                                void** value, std::size_t* size) {
    return of(self).guarded([&] {
      of(self).allow_interruption();
      const std::optional<Bytes> found = of(self).look_up(key);
      if (!found) return HUDDLE_ERROR_TIMEOUT;
      *size = found->size();
      *value = std::malloc(found->size() + 1);
      if (*value == nullptr) throw std::bad_alloc();
      std::memcpy(*value, found->data(), found->size());
      return HUDDLE_OK;
    });
  }

  static huddle_status remove(void* self, const char* key) {
    return of(self).guarded([&] {
      if (!of(self).has_check_) of(self).store_.deleteKey(std::string(key) + "/is-set");
      of(self).store_.deleteKey(key);
      return HUDDLE_OK;
    });
  }

  std::optional<Bytes> look_up(const std::string& key) {
    // `get` would block if the key were removed just after `check`. A compareSet that never matches
    // has no such race: it returns the value, or the expected value if the key is absent.
    const Bytes impossible{0xff};
    if (has_compare_set_) {
      try {
        Bytes value = store_.compareSet(key, impossible, impossible);
        return value == impossible ? std::nullopt : std::optional(std::move(value));
      } catch (const std::exception&) {
        // A store that is written in Python need not implement compareSet.
        has_compare_set_ = false;
      }
    }
    return has(key) ? std::optional(store_.get(key)) : std::nullopt;
  }

  bool has(const std::string& key) {
    if (has_check_) {
      try {
        return store_.check({key});
      } catch (const std::exception& error) {
        if (std::strstr(error.what(), "pure virtual") == nullptr) throw;
      }
      // Nor need it implement `check`, which Gloo does not use. Reading a counter never blocks, so
      // each key then gets one that says that it is set.
      has_check_ = false;
      for (const std::string& written : std::exchange(unmarked_keys_, {})) mark(written);
    }
    return store_.add(key + "/is-set", 0) != 0;
  }

  void mark(const std::string& key) {
    if (has_check_) return unmarked_keys_.push_back(key);
    store_.add(key + "/is-set", 1);
  }

  void allow_interruption() {
    try {
      check_ctrl_c();
      if (guard_) guard_();
    } catch (const std::exception&) {
      interruption_ = std::current_exception();
      throw std::runtime_error("the process was interrupted");
    }
  }

  huddle_status guarded(const std::function<huddle_status()>& action) {
    try {
      return action();
    } catch (const std::exception& error) {
      last_error_ = message_of(error);
      return HUDDLE_ERROR_STORE;
    }
  }

  c10d::Store& store_;
  const JoinGuard& guard_;
  bool has_compare_set_ = true;
  bool has_check_ = true;
  std::vector<std::string> unmarked_keys_;
  std::string last_error_;
  std::exception_ptr interruption_;
};

/// Reads a PrefixStore's prefix, for which it has no public function.
struct PrefixReader : c10d::PrefixStore {
  static const std::string& prefix_of(const c10d::PrefixStore& store) {
    return store.*&PrefixReader::prefix_;
  }
};

bool is_served_by_torchrun(const c10d::TCPStore& store) {
  const auto is_set_to = [](const char* name, const std::string& value) {
    const char* found = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    return found != nullptr && found == value;
  };
  return is_set_to("TORCHELASTIC_USE_AGENT_STORE", "True") &&
         is_set_to("MASTER_PORT", std::to_string(store.getPort()));
}

}  // namespace

std::string note_on_host(c10d::Store& store) {
  c10d::Store* inner = &store;
  // init_process_group gives the prefix "default_pg" to a store that it has made itself, and rank 0
  // or torchrun hosts such a store. Any process could host a store that the program has made.
  bool is_pytorchs = false;
  while (auto* prefixed = dynamic_cast<c10d::PrefixStore*>(inner)) {
    is_pytorchs = PrefixReader::prefix_of(*prefixed) == "default_pg";
    inner = prefixed->getUnderlyingStore().get();
  }
  const auto* client = dynamic_cast<const c10d::TCPStore*>(inner);
  if (client == nullptr) return "";
  const std::string address = c10::str(client->getHost(), ":", client->getPort());
  if (!is_pytorchs) return c10::str(" (the store is at ", address, ")");
  const char* host = is_served_by_torchrun(*client) ? "torchrun's agent" : "global rank 0";
  return c10::str(" (", host, " hosts the store, at ", address, ")");
}

std::string agree_on_job(c10d::Store& store) {
  const WithoutGil released;
  std::random_device random;
  try {
    return store.compareSet("huddle/job", "", c10::str("store ", random(), "-", random()));
  } catch (const std::exception&) {
    // If the store is broken, the join says so.
    return "";
  }
}

std::string address_of(c10d::Store& store) {
  if (auto* prefixed = dynamic_cast<c10d::PrefixStore*>(&store)) {
    return address_of(*prefixed->getUnderlyingStore()) + " " + PrefixReader::prefix_of(*prefixed);
  }
  if (const auto* client = dynamic_cast<const c10d::TCPStore*>(&store)) {
    return c10::str(client->getHost(), ":", client->getPort());
  }
  const auto* file = dynamic_cast<const c10d::FileStore*>(&store);
  return file != nullptr ? file->getPath() : "";
}

huddle_group* join(c10d::Store& store, const GroupIdentity& group, const JoinRequest& request) {
  const WithoutGil released;
  StoreAdapter adapter(store, request.guard);
  huddle_store_callbacks callbacks = adapter.callbacks();
  callbacks.address = request.store_address.c_str();
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.rank = request.rank;
  options.size = static_cast<int>(group.members.size());
  options.members = group.is_standalone ? nullptr : group.members.data();
  options.name = group.name.c_str();
  options.label = group.shown_name().c_str();
  options.timeout_ms = request.timeout_ms;
  options.job = request.job.empty() ? nullptr : request.job.c_str();
  if (huddle_store_from_callbacks(&callbacks, &options.store) != HUDDLE_OK) {
    fail(huddle_last_error());
  }
  const std::unique_ptr<huddle_store, void (*)(huddle_store*)> owner(options.store,
                                                                     huddle_store_release);
  huddle_group* joined = nullptr;
  const std::optional<Failure> failure = Failure::last(huddle_join(&options, &joined));
  if (!failure) return joined;
  if (adapter.interruption()) std::rethrow_exception(adapter.interruption());
  note_culprit(*failure, group);
  fail(failure->message + (adapter.has_failed() ? note_on_host(store) : ""));
}

}  // namespace huddle::pytorch

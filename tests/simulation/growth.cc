#include "tests/simulation/growth.h"

#include <huddle/huddle.h>

#include <cstring>
#include <map>

#include "tests/simulation/process.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;
using Keys = std::map<std::string, std::string>;

/// Each call first yields, so that any other process may run before it.
huddle_store* make_store(Keys& keys) {
  huddle_store_callbacks callbacks = HUDDLE_STORE_CALLBACKS_INIT;
  callbacks.context = &keys;
  callbacks.set = [](void* all, const char* key, const void* value, std::size_t size) {
    Actor::yield();
    (*static_cast<Keys*>(all))[key].assign(static_cast<const char*>(value), size);
    return HUDDLE_OK;
  };
  callbacks.wait_get = [](void* all, const char* key, std::int64_t, void** value,
                          std::size_t* size) {
    Actor::yield();
    const auto found = static_cast<Keys*>(all)->find(key);
    if (found == static_cast<Keys*>(all)->end()) return HUDDLE_ERROR_TIMEOUT;
    *size = found->second.size();
    *value = std::memcpy(std::malloc(*size + 1), found->second.data(), *size);
    return HUDDLE_OK;
  };
  callbacks.remove = [](void* all, const char* key) {
    Actor::yield();
    static_cast<Keys*>(all)->erase(key);
    return HUDDLE_OK;
  };
  huddle_store* store = nullptr;
  require(huddle_store_from_callbacks(&callbacks, &store) == HUDDLE_OK, "cannot make a store");
  return store;
}

class GrowingJob {
 public:
  explicit GrowingJob(Outcome& outcome) : outcome_(outcome) {
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
      nodes_[i] = std::make_unique<Node>(network_, static_cast<int>(i));
    }
    for (std::size_t place = 0; place < places_.size(); ++place) start(place);
  }

  void run_to_end() {
    const Time limit = Clock::now() + 300s;
    for (int idle = 0; finished_ != places_.size();) {
      require(Clock::now() < limit, "the job hangs");
      idle = step() ? 0 : idle + 1;
      require(violation_.empty(), violation_);
      advance_clock(idle > 4 ? 5ms : 20us);
      if (idle == 0 && calls_ != 0) inject_faults();
      for (std::size_t place = 0; place < places_.size(); ++place) {
        if (places_[place].process == nullptr && Clock::now() >= places_[place].returns_at)
          start(place);
      }
    }
  }

 private:
  struct Place {
    /// Null between a kill and the start of the replacement.
    Process* process = nullptr;
    Time returns_at;
  };

  bool step() {
    bool busy = false;
    for (const auto& node : nodes_) {
      for (std::size_t turns = pick(6); turns != 0; --turns) busy |= node->step();
    }
    for (const Place& place : places_)
      busy |= place.process != nullptr && pick(3) != 0 && place.process->step();
    return busy;
  }

  void inject_faults() {
    if (resets_left_ != 0 && pick(40) == 0) {
      --resets_left_;
      Port& port = nodes_[pick(nodes_.size())]->port;
      std::ignore = pick(2) == 0 ? port.reset_a_link() : port.reset_a_control_connection();
    }
    const std::size_t victim = pick(places_.size());
    if (kills_left_ == 0 || pick(300) != 0 || places_[victim].process == nullptr) return;
    --kills_left_;
    if (growing_ != 0) outcome_.note("death during a grow");
    outcome_.text += concat("\nkill rank ", victim);
    std::exchange(places_[victim].process, nullptr)->end(std::nullopt);
    places_[victim].returns_at = Clock::now() + std::array{1ms, 300ms, 3000ms}[pick(3)];
  }

  /// A replacement may start on any node.
  void start(std::size_t place) {
    Process& process = processes_.emplace_back(nodes_[pick(nodes_.size())], account_);
    places_[place].process = &process;
    process.start_thread([this, place] {
      try {
        run_rank(static_cast<int>(place));
        ++finished_;
      } catch (const std::logic_error& error) {
        violation_ = concat("rank ", place, ": ", error.what());
      }
    });
  }

  void run_rank(int place) {
    huddle_group* group = nullptr;
    for (int attempts = 0;; ++attempts) {
      require(attempts < 20, "it never gets a group that works");
      group = group != nullptr ? recover(group) : join(place);
      if (group == nullptr || huddle_size(group) != static_cast<int>(places_.size())) continue;
      require(huddle_rank(group) == place, "it has become rank ", huddle_rank(group));
      if (work(group, place)) break;
    }
    huddle_leave(group);
  }

  huddle_group* join(int place) {
    huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
    options.rank = place;
    options.size = static_cast<int>(places_.size());
    options.store = store_;
    options.timeout_ms = 8000;
    options.job = "growing";
    huddle_group* group = nullptr;
    if (huddle_join(&options, &group) != HUDDLE_OK) log_error(place);
    return group;
  }

  /// Returns the grown group, or else the survivors, or null if this rank must join anew.
  huddle_group* recover(huddle_group* group) {
    huddle_group* survivors = nullptr;
    if (huddle_shrink(group, &survivors) != HUDDLE_OK) log_error(huddle_rank(group));
    huddle_leave(group);
    if (survivors == nullptr) return nullptr;

    huddle_grow_options options = HUDDLE_GROW_OPTIONS_INIT;
    options.store = store_;
    huddle_group* grown = nullptr;
    ++growing_;
    const huddle_status status = huddle_grow(survivors, &options, &grown);
    --growing_;
    if (status != HUDDLE_OK) {
      log_error(huddle_rank(survivors));
      return survivors;
    }
    ++outcome_.recovered;
    outcome_.note(huddle_rank(grown) != huddle_rank(survivors) ? "a survivor gets its rank back"
                                                               : "a survivor keeps its rank");
    huddle_leave(survivors);
    return grown;
  }

  /// Makes checked calls until one fails, or until all ranks know that no kill is left.
  bool work(huddle_group* group, int place) {
    const std::uint32_t everyone = (1U << places_.size()) - 1;
    for (;;) {
      std::array<std::uint32_t, 2> words{1U << place, kills_left_ == 0 ? 0U : 1U};
      if (huddle_allreduce(group, words.data(), words.data(), 2, HUDDLE_UINT32, HUDDLE_SUM, nullptr,
                           nullptr) != HUDDLE_OK) {
        log_error(place);
        return false;
      }
      require(words[0] == everyone, "the group has the ranks ", words[0], ", as a mask");
      ++calls_;
      if (words[1] == 0) return true;
    }
  }

  void log_error(int rank) { outcome_.text += concat("\nrank ", rank, ": ", huddle_last_error()); }

  Outcome& outcome_;
  Network network_;
  daemon::Account account_{0, {}};
  std::vector<std::unique_ptr<Node>> nodes_{1 + pick(3)};
  Keys keys_;
  huddle_store* const store_ = make_store(keys_);
  std::deque<Process> processes_;
  std::vector<Place> places_{2 + pick(4)};

  std::size_t kills_left_ = 1 + pick(3);
  std::size_t resets_left_ = pick(30);
  std::size_t calls_ = 0;
  std::size_t growing_ = 0;
  std::size_t finished_ = 0;
  std::string violation_;
};

}  // namespace

Outcome run_growing_job_here(std::uint64_t seed) {
  // The simulation connects each process to its own node, whatever the path.
  setenv("HUDDLE_SOCKET", "simulated", 1);
  start_simulation(seed);
  Outcome outcome;
  // The job is never destroyed, because it has threads that can never be joined.
  auto& job = *new GrowingJob(outcome);
  try {
    job.run_to_end();
  } catch (const std::exception& error) {
    outcome.violation = error.what();
  }
  return_to_real_time();
  return outcome;
}

}  // namespace huddle::simulation

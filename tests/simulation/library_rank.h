#pragma once

#include <huddle/huddle.h>

#include <deque>
#include <map>
#include <span>

#include "tests/simulation/outcome.h"
#include "tests/simulation/process.h"
#include "tests/simulation/program.h"
#include "tests/simulation/rank.h"

namespace huddle::simulation {

/// For each group, how many steps of the program each of its ranks has begun.
using StepsBegun = std::map<Token, std::vector<std::size_t>>;

/// A rank that runs a program through the real libhuddle, in a simulated process, and checks what
/// each call gives it. The seed decides which calls block, how many stay pending, and where the
/// rank computes for a while.
class LibraryRank final : public Rank {
 public:
  /// Makes the library's heap behave the same in every run. Call it once, before the first rank.
  static void prepare_heap();

  LibraryRank(std::unique_ptr<Node>& node, daemon::Account& account, const Program& program,
              int rank, StepsBegun& steps_begun, Outcome& outcome);

  void join(const shm::Roster& roster) override;
  bool has_attached() const override { return has_attached_; }
  bool step() override;
  void end(const std::optional<shm::Leave>& leave) override;
  void abort() override;
  void check_buffers() const override;
  bool is_connected() const override { return process_.is_connected(); }

 private:
  using Words = std::span<std::uint32_t>;

  /// A collective, a send or a receive whose outcome the rank has not checked yet.
  struct PendingCall {
    std::size_t step = 0;
    Words in;
    Words out;
    /// Checks the call's results, if it has succeeded.
    std::function<void(const PendingCall&)> check_success;
    /// Null if the call has returned its result already.
    huddle_request* request = nullptr;
    StatusError result{HUDDLE_OK, ""};
    /// Where a receive reports its sender.
    int sender = -1;
  };

  // These run on the process's main thread.
  void run(const shm::Roster& roster);
  void attach(const shm::Roster& roster);
  bool run_program();
  void shrink();
  /// The counts of the blocks that this rank's input or output has, or of every rank's block.
  std::vector<std::size_t> counts_of(const Program::Step& step, bool is_input, bool of_all) const;
  void start_collective(std::size_t number);
  void start_sends(std::size_t number);
  void start_send(std::size_t number, const Program::Traffic& traffic, std::size_t message,
                  bool is_last);
  void start_receive(std::size_t number, const Program::Traffic& traffic, std::size_t message,
                     bool is_last);
  /// Makes a call through `call(request)`, with a null request if it `blocks`.
  void start(PendingCall& pending, bool blocks,
             const std::function<huddle_status(huddle_request**)>& call);
  void finish_oldest();

  void check_collective(const PendingCall& call) const;
  void require_begun(std::size_t rank, std::size_t step) const;
  void note_message(const char* call, std::size_t step, std::size_t peer, std::size_t count);

  Words allocate(std::size_t step, std::size_t count);
  bool uses_shared_memory(std::size_t step) const;
  Program::Error error_in(std::size_t step) const;
  /// The first word of a block or message. `source` tells apart those of one step.
  std::uint32_t seed_of(std::size_t step, std::size_t source) const;

  const Program& program_;
  const int first_rank_;
  StepsBegun& steps_begun_;
  Outcome& outcome_;
  Process process_;

  huddle_group* group_ = nullptr;
  /// The rank's number, the group's size and its ranks' nodes, in the latest of `memberships_`.
  std::size_t rank_ = 0;
  std::size_t size_ = 0;
  std::vector<shm::Node> nodes_of_ranks_;
  std::list<PendingCall> pending_;
  /// How many messages the rank has received in this group, by tag and sender.
  std::map<std::pair<std::int64_t, std::size_t>, std::size_t> received_;

  std::deque<std::vector<std::uint32_t>> private_memory_;
  /// The buffers of calls that have ended, which the rank has filled with a pattern.
  std::vector<Words> overwritten_;
  std::string violation_;
  bool has_attached_ = false;
  bool is_in_program_ = false;
  bool is_aborting_ = false;
  /// Chosen anew for each step.
  bool makes_blocking_calls_ = false;
};

}  // namespace huddle::simulation

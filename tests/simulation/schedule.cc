#include "tests/simulation/schedule.h"

#include "tests/simulation/growth.h"
#include "tests/simulation/job.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

Outcome run_job(std::uint64_t seed, Scenario scenario) {
  start_simulation(seed);
  Outcome outcome;
  auto job = std::make_unique<Job>(outcome, scenario);
  try {
    job->run_to_end();
    job->check();
  } catch (const std::exception& error) {
    outcome.violation = error.what();
  }
  job->describe_ranks();
  return_to_real_time();
  // A job that uses libhuddle has threads that can never be joined.
  if (scenario >= Scenario::kLane) std::ignore = job.release();
  return outcome;
}

Outcome run_with_library(const std::function<Outcome()>& run) {
  // This sets up OpenSSL and the metrics once, which would otherwise take much of each child's
  // time.
  [[maybe_unused]] static const bool is_warm = [] {
    Network network;
    const Node node(network, 0);
    return true;
  }();
  return run_in_child([&] {
    LibraryRank::prepare_heap();
    return run();
  });
}

}  // namespace

Outcome run_schedule(std::uint64_t seed) { return run_job(seed, Scenario::kAnyFaults); }

Outcome run_faulty_shrink(std::uint64_t seed) { return run_job(seed, Scenario::kFaultyShrink); }

Outcome run_on_many_nodes(std::uint64_t seed) { return run_job(seed, Scenario::kManyNodes); }

Outcome run_lane_job(std::uint64_t seed) {
  return run_with_library([=] { return run_job(seed, Scenario::kLane); });
}

Outcome run_lane_job_with_tree(std::uint64_t seed) {
  return run_with_library([=] { return run_job(seed, Scenario::kLaneWithTree); });
}

Outcome run_p2p_job(std::uint64_t seed) {
  return run_with_library([=] { return run_job(seed, Scenario::kP2p); });
}

Outcome run_growing_job(std::uint64_t seed) {
  return run_with_library([=] { return run_growing_job_here(seed); });
}

}  // namespace huddle::simulation

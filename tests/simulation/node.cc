#include "tests/simulation/node.h"

#include "daemon/runtime/log.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

const daemon::Hardware& shared_hardware() {
  static const daemon::Hardware hardware;
  return hardware;
}

metrics::Metrics& shared_metrics() {
  static auto* const metrics = [] {
    if (std::getenv("HUDDLE_SEED") == nullptr) daemon::log::start(daemon::log::Level::kError);
    return new metrics::Metrics;
  }();
  return *metrics;
}

}  // namespace

Node::Node(Network& network, int number, const daemon::Timeouts& timeouts)
    : port(network, number, identity.id()),
      workers_(1, shared_hardware(), [] {}),
      cluster(loop, shared_metrics(), port, identity, {.timeouts = timeouts}),
      gpus_(loop, shared_metrics(), {}),
      services_{identity,         loop,  cluster, shared_hardware(), workers_, scratch_,
                shared_metrics(), gpus_, timeouts},
      groups(services_) {
  cluster.listen({"127.0.0.1", 0});
  info = cluster.announce({});
}

bool Node::step() {
  switch (phase_++ % kPhases) {
    case 0:
      return groups.poll(Clock::now(), /*linger=*/pick(2) == 0);
    case 1:
      return port.write();
    case 2:
      return workers_.run_one_tile();
    case 3:
      return port.read();
    default:
      break;
  }
  const auto requests = std::exchange(requests_, {});
  for (const auto& work : requests) work();
  return loop.dispatch(/*may_sleep=*/false) || !requests.empty();
}

}  // namespace huddle::simulation

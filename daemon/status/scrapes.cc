#include "daemon/status/scrapes.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>

namespace huddle::daemon {
namespace {

/// After this, a scrape gets the last description that there was.
constexpr std::chrono::seconds kPatience{2};
/// However often anyone scrapes, that gets only one part in so many of the loop's time.
constexpr int kRestFactor = 20;

}  // namespace

struct Scrapes::Hatch {
  std::shared_ptr<const shm::DaemonStatus> ask() {
    std::unique_lock lock(mutex);
    const auto before = latest;
    eventfd_write(bell.get(), 1);
    answered.wait_for(lock, kPatience, [&] { return latest != before; });
    return latest;
  }

  const Descriptor bell{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"};
  std::mutex mutex;
  std::condition_variable answered;
  std::shared_ptr<const shm::DaemonStatus> latest = std::make_shared<shm::DaemonStatus>();
};

Scrapes::Scrapes(EventLoop& loop, const Inspector& inspector, metrics::Metrics& metrics)
    : inspector_(inspector),
      hatch_(std::make_shared<Hatch>()),
      watch_(loop, hatch_->bell.get(), EPOLLIN | EPOLLET, [this](auto) { due_.set(rested_); }),
      due_(loop, [this] { answer(); }) {
  metrics.set_status_source([hatch = hatch_] { return hatch->ask(); });
}

void Scrapes::answer() {
  const Time began = Clock::now();
  {
    // Held throughout, so that nobody gets a description from before they asked.
    const std::lock_guard lock(hatch_->mutex);
    hatch_->latest = std::make_shared<shm::DaemonStatus>(inspector_.for_metrics());
  }
  hatch_->answered.notify_all();
  rested_ = began + kRestFactor * (Clock::now() - began);
}

}  // namespace huddle::daemon

#include "daemon/status/scrapes.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <condition_variable>
#include <mutex>

namespace huddle::daemon {
namespace {

/// If the event loop has not answered by then, a scrape gets the previous status.
constexpr std::chrono::seconds kScrapeTimeout{2};
/// However often anyone scrapes, the answers take only about 1/20 of the event loop's time.
constexpr int kRestFactor = 20;

}  // namespace

struct Scrapes::Handoff {
  std::shared_ptr<const shm::DaemonStatus> request() {
    std::unique_lock lock(mutex);
    const auto before = latest;
    eventfd_write(wakeup.get(), 1);
    answered.wait_for(lock, kScrapeTimeout, [&] { return latest != before; });
    return latest;
  }

  const Descriptor wakeup{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"};
  std::mutex mutex;
  std::condition_variable answered;
  std::shared_ptr<const shm::DaemonStatus> latest = std::make_shared<shm::DaemonStatus>();
};

Scrapes::Scrapes(EventLoop& loop, const Inspector& inspector, metrics::Metrics& metrics)
    : inspector_(inspector),
      handoff_(std::make_shared<Handoff>()),
      watch_(loop, handoff_->wakeup.get(), EPOLLIN | EPOLLET,
             [this](auto) { due_.set(next_allowed_); }),
      due_(loop, [this] { answer(); }) {
  metrics.set_status_source([handoff = handoff_] { return handoff->request(); });
}

void Scrapes::answer() {
  const Time began = Clock::now();
  {
    // The lock is held throughout, so that no scrape gets a status from before it asked.
    const std::lock_guard lock(handoff_->mutex);
    handoff_->latest = std::make_shared<shm::DaemonStatus>(inspector_.for_metrics());
  }
  handoff_->answered.notify_all();
  next_allowed_ = began + kRestFactor * (Clock::now() - began);
}

}  // namespace huddle::daemon

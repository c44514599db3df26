#pragma once

#include <list>
#include <map>
#include <memory>

#include "daemon/cuda/helper_process.h"
#include "daemon/sharing/account.h"
#include "metrics/metrics.h"

namespace huddle::daemon::cuda {

/// One user's dealings with GPUs. The user has a helper process while it has any object.
/// If the helper dies, the next one opens the objects again as they are used.
class HelperClient {
 public:
  using Object = std::shared_ptr<const GpuObject>;
  /// Is called later, from the loop.
  using OnDone = std::function<void(const std::optional<std::string>& failure)>;

  HelperClient(EventLoop& loop, const HelperProcess::Launch& launch, metrics::Metrics& metrics,
               Account& account)
      : loop_(loop), launch_(launch), metrics_(metrics), account_(account), idle_(loop, [this] {
          stop_if_idle();
        }) {}
  HelperClient(const HelperClient&) = delete;
  ~HelperClient();

  /// An export is opened once, however many groups use it. The object is of no use unless `on_done`
  /// reports success. These four throw at the user's quota, or if no helper can be started.
  Object open(const shm::Export& what, OnDone on_done);
  Object pin(std::size_t bytes);
  void run(const GpuStep& step, OnDone on_done);
  void await(const Object& event, OnDone on_done);

  /// Calls back, perhaps at once, when the objects that have been let go of are closed.
  void after_closing(std::function<void()> callback);

 private:
  friend class HelperClients;
  struct OwnedObject;

  HelperProcess& helper();
  std::shared_ptr<OwnedObject> make(std::uint64_t bytes, std::uint64_t charged);
  /// Makes sure that the current helper has been given the object.
  void ensure_open(const Object& object);
  void release(const OwnedObject& object);
  void stop_if_idle();

  EventLoop& loop_;
  const HelperProcess::Launch& launch_;
  metrics::Metrics& metrics_;
  Account& account_;
  Timer idle_;

  std::map<shm::Export, std::weak_ptr<OwnedObject>> exports_;
  std::size_t objects_ = 0;
  std::size_t steps_ = 0;
  std::uint64_t last_id_ = 0;
  /// How many helpers have been started.
  std::uint64_t generation_ = 0;
  /// All but the last are on their way out.
  std::list<std::optional<HelperProcess>> helpers_;
};

/// Every user's.
class HelperClients {
 public:
  HelperClients(EventLoop& loop, metrics::Metrics& metrics, HelperProcess::Launch launch)
      : loop_(loop), metrics_(metrics), launch_(std::move(launch)) {}

  HelperClient& of(Account& account);
  /// Whether some step may be touching memory.
  bool is_working() const;
  bool has_helpers() const;
  /// Those that hold nothing.
  void stop_idle_helpers();

 private:
  EventLoop& loop_;
  metrics::Metrics& metrics_;
  const HelperProcess::Launch launch_;
  std::map<uid_t, HelperClient> clients_;
};

}  // namespace huddle::daemon::cuda

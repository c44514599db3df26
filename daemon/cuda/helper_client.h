#pragma once

#include <list>
#include <map>
#include <memory>

#include "daemon/cuda/helper_process.h"
#include "daemon/sharing/account.h"
#include "metrics/metrics.h"

namespace huddle::daemon::cuda {

/// The daemon's interface to one user's CUDA helper process. CUDA calls can block, and a sticky
/// error needs a new process, so the daemon makes none itself.
///
/// A user has a helper for as long as it has any GpuObject. If the helper dies, the next one opens
/// each object again when that is next used.
class HelperClient {
 public:
  using Object = std::shared_ptr<const GpuObject>;
  /// It is called later, from the event loop.
  using OnDone = std::function<void(const std::optional<std::string>& failure)>;

  HelperClient(EventLoop& loop, const HelperProcess::Launch& launch, metrics::Metrics& metrics,
               Account& account)
      : loop_(loop), launch_(launch), metrics_(metrics), account_(account), idle_(loop, [this] {
          stop_if_idle();
        }) {}
  HelperClient(const HelperClient&) = delete;
  ~HelperClient();

  /// Opens a rank's allocation or event. Each is opened only once, however many groups use it. The
  /// object is usable only after `on_done` has reported success.
  ///
  /// This function and the next three throw if the user's quota is exceeded, or if no helper can be
  /// started.
  Object open(const shm::Export& what, OnDone on_done);
  Object pin(std::size_t bytes);
  void run(const GpuStep& step, OnDone on_done);
  void await(const Object& event, OnDone on_done);

  /// Calls `callback`, perhaps at once, when the helper has closed every object that has been
  /// released so far.
  void after_closing(std::function<void()> callback);

 private:
  friend class HelperClients;
  struct OwnedObject;

  HelperProcess& helper();
  std::shared_ptr<OwnedObject> make(std::uint64_t bytes, std::uint64_t charged);
  /// Asks the current helper to open the object, unless it has been asked already.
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
  /// Only the last helper can be in service. Any others are exiting.
  std::list<std::optional<HelperProcess>> helpers_;
};

/// Holds one HelperClient for each user.
class HelperClients {
 public:
  HelperClients(EventLoop& loop, metrics::Metrics& metrics, HelperProcess::Launch launch)
      : loop_(loop), metrics_(metrics), launch_(std::move(launch)) {}

  HelperClient& of(Account& account);
  /// Whether a step of any user may still be touching memory.
  bool is_working() const;
  bool has_helpers() const;
  /// Stops the helpers that have no objects open, without waiting for their idle timeout.
  void stop_idle_helpers();

 private:
  EventLoop& loop_;
  metrics::Metrics& metrics_;
  const HelperProcess::Launch launch_;
  std::map<uid_t, HelperClient> clients_;
};

}  // namespace huddle::daemon::cuda

#include "daemon/cuda/helper_client.h"

#include <algorithm>

#include "daemon/runtime/log.h"

namespace huddle::daemon::cuda {
namespace {

/// Roughly the memory that the daemon, the helper and the driver keep for one export.
constexpr std::uint64_t kBytesPerExport = 16 << 10;

constexpr std::uint64_t kBytesPerWait = 256;
/// How long a helper with no objects is kept. It takes seconds to start again, but each of its
/// contexts takes hundreds of MiB of GPU memory.
constexpr std::chrono::seconds kIdleTimeout{1};

void ignore(const HelperReply& /*reply*/) {}

}  // namespace

/// A GpuObject with what is needed to open it again in a new helper. Its destructor closes it.
struct HelperClient::OwnedObject final : GpuObject {
  HelperClient* client = nullptr;
  Charge charge;
  std::optional<shm::Export> what;
  Descriptor segment;
  std::optional<shm::Mapping> mapping;

  /// The generation of the last helper that was asked to open the object.
  std::uint64_t generation = 0;
  /// Why that helper could not open it.
  std::optional<std::string> open_failure;

  // NOLINTNEXTLINE(bugprone-exception-escape): the request is never a valueless variant.
  ~OwnedObject() { client->release(*this); }
};

// Pending requests hold objects, whose destructors call `release`. So `helpers_` must already be
// empty when the helpers are destroyed.
HelperClient::~HelperClient() { std::exchange(helpers_, {}); }

HelperProcess& HelperClient::helper() {
  if (!helpers_.empty() && helpers_.back()->is_serving()) return *helpers_.back();
  const auto place = helpers_.emplace(helpers_.end());
  try {
    place->emplace(loop_, launch_, [this, place](const std::optional<std::string>& fault) {
      if (fault) {
        log::warn("for user ", account_.user(), ", ", *fault);
        metrics_.count_helper_failure();
      }
      helpers_.erase(place);
    });
  } catch (...) {
    helpers_.erase(place);
    throw;
  }
  ++generation_;
  return **place;
}

std::shared_ptr<HelperClient::OwnedObject> HelperClient::make(std::uint64_t bytes,
                                                              std::uint64_t charged) {
  Charge charge = account_.charge(Resource::kMemory, charged);
  auto object = std::make_shared<OwnedObject>();
  ++objects_;
  object->id = ++last_id_;
  object->bytes = bytes;
  object->client = this;
  object->charge = std::move(charge);
  return object;
}

HelperClient::Object HelperClient::open(const shm::Export& what, OnDone on_done) {
  const auto known = exports_.find(what);
  std::shared_ptr<OwnedObject> object = known != exports_.end() ? known->second.lock() : nullptr;
  if (!object) {
    object = make(what.bytes, kBytesPerExport);
    object->what = what;
    exports_[what] = object;
    if (what.bytes != 0) metrics_.add_gpu_allocations(1);
  }
  ensure_open(object);
  helper().request(Ping{}, [object, on_done = std::move(on_done)](const HelperReply& reply) {
    on_done(reply.failure ? reply.failure : object->open_failure);
  });
  return object;
}

HelperClient::Object HelperClient::pin(std::size_t bytes) {
  const std::shared_ptr<OwnedObject> object = make(bytes, bytes);
  object->segment = shm::create_segment("huddle-pinned", bytes);
  object->host = object->mapping.emplace(object->segment).data();
  return object;
}

void HelperClient::ensure_open(const Object& object) {
  HelperProcess& current = helper();
  const auto owned =
      std::const_pointer_cast<OwnedObject>(std::static_pointer_cast<const OwnedObject>(object));
  if (std::exchange(owned->generation, generation_) == generation_) return;
  const auto note = [owned](const HelperReply& reply) {
    owned->open_failure = reply.failure;
    if (!reply.failure) owned->location = reply.location;
  };
  if (owned->what) {
    current.request(Open{owned->id, *owned->what}, note);
  } else {
    current.request(Pin{owned->id}, note, owned->segment.get());
  }
}

void HelperClient::run(const GpuStep& step, OnDone on_done) {
  const auto name = [this](const std::vector<GpuPointer>& places) {
    std::vector<Run::Pointer> named;
    for (const GpuPointer& place : places) {
      ensure_open(place.memory);
      named.push_back({place.memory->id, place.offset});
    }
    return named;
  };
  Run request{name(step.sources), name(step.destinations), step.count};
  if (step.fold) request.fold.emplace(*step.fold);
  // The callback holds a copy of the step, which keeps the step's memory open until the reply.
  helper().request(std::move(request),
                   [this, step, on_done = std::move(on_done)](const HelperReply& it) {
                     --steps_;
                     on_done(it.failure);
                   });
  ++steps_;
}

void HelperClient::await(const Object& event, OnDone on_done) {
  ensure_open(event);
  // The wait is charged to the user, because it lasts until the event happens, even if its call is
  // rejected.
  const auto charge = std::make_shared<Charge>(account_.charge(Resource::kMemory, kBytesPerWait));
  helper().request(Await{event->id}, [charge, on_done = std::move(on_done)](const HelperReply& it) {
    on_done(it.failure);
  });
}

void HelperClient::release(const OwnedObject& object) {
  --objects_;
  if (object.what) exports_.erase(*object.what);
  if (object.what && object.bytes != 0) metrics_.add_gpu_allocations(-1);
  if (helpers_.empty() || !helpers_.back()->is_serving()) return;
  if (object.generation == generation_) helpers_.back()->request(Close{object.id}, ignore);
  if (objects_ == 0) idle_.set_after(kIdleTimeout);
}

void HelperClient::stop_if_idle() {
  if (objects_ == 0 && !helpers_.empty()) helpers_.back()->stop();
}

void HelperClient::after_closing(std::function<void()> callback) {
  if (helpers_.empty()) return callback();
  helpers_.back()->request(Ping{},
                           [callback = std::move(callback)](const HelperReply&) { callback(); });
}

HelperClient& HelperClients::of(Account& account) {
  return clients_.try_emplace(account.user(), loop_, launch_, metrics_, account).first->second;
}

bool HelperClients::is_working() const {
  return std::any_of(clients_.begin(), clients_.end(),
                     [](const auto& it) { return it.second.steps_ != 0; });
}

bool HelperClients::has_helpers() const {
  return std::any_of(clients_.begin(), clients_.end(),
                     [](const auto& it) { return !it.second.helpers_.empty(); });
}

void HelperClients::stop_idle_helpers() {
  for (auto& [user, client] : clients_) client.stop_if_idle();
}

}  // namespace huddle::daemon::cuda

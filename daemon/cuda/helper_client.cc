#include "daemon/cuda/helper_client.h"

#include <algorithm>

#include "daemon/runtime/log.h"

namespace huddle::daemon::cuda {
namespace {

/// About what the daemon, the helper and the driver keep for one export.
constexpr std::uint64_t kBytesPerExport = 16 << 10;

constexpr std::uint64_t kBytesPerWait = 256;
/// A helper takes seconds to start, but each of its contexts takes hundreds of MiB of GPU memory.
constexpr std::chrono::seconds kLinger{1};

void ignore(const Answer& /*answer*/) {}

}  // namespace

struct HelperClient::Held final : GpuObject {
  HelperClient* agent = nullptr;
  Charge charge;
  std::optional<shm::Export> what;
  Descriptor segment;
  std::optional<shm::Mapping> mapping;

  /// Of the helper that was given it last.
  std::uint64_t generation = 0;
  /// Why that helper could not open it.
  std::optional<std::string> refusal;

  ~Held() { agent->release(*this); }
};

// Orders hold objects, which come back here as they go.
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

std::shared_ptr<HelperClient::Held> HelperClient::make(std::uint64_t bytes, std::uint64_t charged) {
  Charge charge = account_.charge(Resource::kMemory, charged);
  auto object = std::make_shared<Held>();
  ++objects_;
  object->id = ++last_id_;
  object->bytes = bytes;
  object->agent = this;
  object->charge = std::move(charge);
  return object;
}

HelperClient::Object HelperClient::open(const shm::Export& what, OnDone on_done) {
  const auto known = exports_.find(what);
  std::shared_ptr<Held> object = known != exports_.end() ? known->second.lock() : nullptr;
  if (!object) {
    object = make(what.bytes, kBytesPerExport);
    object->what = what;
    exports_[what] = object;
    if (what.bytes != 0) metrics_.add_gpu_allocations(1);
  }
  present(object);
  helper().order(Ping{}, [object, on_done = std::move(on_done)](const Answer& answer) {
    on_done(answer.failure ? answer.failure : object->refusal);
  });
  return object;
}

HelperClient::Object HelperClient::pin(std::size_t bytes) {
  const std::shared_ptr<Held> object = make(bytes, bytes);
  object->segment = shm::create_segment("huddle-pinned", bytes);
  object->host = object->mapping.emplace(object->segment).data();
  return object;
}

void HelperClient::present(const Object& object) {
  HelperProcess& current = helper();
  const auto held = std::const_pointer_cast<Held>(std::static_pointer_cast<const Held>(object));
  if (std::exchange(held->generation, generation_) == generation_) return;
  const auto note = [held](const Answer& answer) {
    held->refusal = answer.failure;
    if (!answer.failure) held->residence = answer.residence;
  };
  if (held->what) {
    current.order(Open{held->id, *held->what}, note);
  } else {
    current.order(Pin{held->id}, note, held->segment.get());
  }
}

void HelperClient::run(const GpuStep& step, OnDone on_done) {
  const auto name = [this](const std::vector<GpuPlace>& places) {
    std::vector<Run::Place> named;
    for (const GpuPlace& place : places) {
      present(place.memory);
      named.push_back({place.memory->id, place.offset});
    }
    return named;
  };
  Run order{name(step.sources), name(step.destinations), step.count};
  if (step.fold) order.fold.emplace(*step.fold);
  // The copy of the step keeps its memory open.
  helper().order(std::move(order), [this, step, on_done = std::move(on_done)](const Answer& it) {
    --steps_;
    on_done(it.failure);
  });
  ++steps_;
}

void HelperClient::await(const Object& event, OnDone on_done) {
  present(event);
  // It lasts until the event happens, even if its call is rejected.
  const auto charge = std::make_shared<Charge>(account_.charge(Resource::kMemory, kBytesPerWait));
  helper().order(Await{event->id},
                 [charge, on_done = std::move(on_done)](const Answer& it) { on_done(it.failure); });
}

void HelperClient::release(const Held& object) {
  --objects_;
  if (object.what) exports_.erase(*object.what);
  if (object.what && object.bytes != 0) metrics_.add_gpu_allocations(-1);
  if (helpers_.empty() || !helpers_.back()->is_serving()) return;
  if (object.generation == generation_) helpers_.back()->order(Close{object.id}, ignore);
  if (objects_ == 0) idle_.set_after(kLinger);
}

void HelperClient::dismiss_if_idle() {
  if (objects_ == 0 && !helpers_.empty()) helpers_.back()->dismiss();
}

void HelperClient::after_closing(std::function<void()> callback) {
  if (helpers_.empty()) return callback();
  helpers_.back()->order(Ping{}, [callback = std::move(callback)](const Answer&) { callback(); });
}

HelperClient& HelperClients::of(Account& account) {
  return agents_.try_emplace(account.user(), loop_, launch_, metrics_, account).first->second;
}

bool HelperClients::is_working() const {
  return std::any_of(agents_.begin(), agents_.end(),
                     [](const auto& it) { return it.second.steps_ != 0; });
}

bool HelperClients::has_helpers() const {
  return std::any_of(agents_.begin(), agents_.end(),
                     [](const auto& it) { return !it.second.helpers_.empty(); });
}

void HelperClients::dismiss_helpers() {
  for (auto& [user, agent] : agents_) agent.dismiss_if_idle();
}

}  // namespace huddle::daemon::cuda

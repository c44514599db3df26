#include "libclient/call/stream_events.h"

#include "kernels/copy.h"

namespace huddle::client {
namespace {

using Standing = Exporter::Standing;

/// With more operations pending than this, the rank watches the further ones' streams itself.
constexpr std::size_t kMostExportedEvents = 256;
constexpr std::chrono::seconds kWithdrawalGrace{2};

}  // namespace

void copy_for(const Operation& operation, const Buffer& own, std::byte* to, const std::byte* from,
              std::size_t bytes) {
  if (!own.device) return kernels::copy(to, from, bytes);
  const Site& site = operation.mark->site;
  const gpu::Device::Guard on(site.device);
  on->copy(gpu::address_of(to), gpu::address_of(from), bytes, site.copies.get());
  on->finish_stream(site.copies.get());
}

void Gpus::mark(Operation& operation, const Buffer& in, const Buffer& out) {
  if (!in.device && !out.device) return;
  const DeviceMemory& memory = *on_one_gpu(in.device, out.device);
  auto* const stream = static_cast<gpu::Stream>(operation.stream);
  try {
    StreamEvent& mark = *(operation.mark = &take_mark(memory));
    const gpu::Device::Guard on(mark.site.device);
    int capture = 0;
    on->is_capturing(stream, &capture);
    if (capture != 0) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "a stream that is being captured into a CUDA graph");
    }
    const gpu::Result result = on->record_event.attempt(mark.event.get(), stream);
    if (result == gpu::Result::kInvalidHandle) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT,
                        concat("a stream that is not of its buffers' GPU, ", memory.ordinal));
    }
    if (result != gpu::Result::kSuccess) on->fail(on->record_event.symbol(), result);
    mark.is_reached = false;
  } catch (const StatusError& error) {
    release(operation);
    if (error.status != HUDDLE_ERROR_DEVICE) throw;
    throw StatusError(error.status, "a buffer that cannot be used: " + error.message);
  }
}

StreamEvent& Gpus::take_mark(const DeviceMemory& memory) {
  if (!exporter_) drop_freed_from(exporter_ = std::make_shared<Exporter>(daemon_));
  Site& site = sites_.try_emplace({memory.ordinal, memory.context}, memory).first->second;
  if (!site.spare_marks.empty()) {
    StreamEvent& spare = *site.spare_marks.back();
    site.spare_marks.pop_back();
    return spare;
  }
  StreamEvent made{site};
  try {
    if (marks_.size() < kMostExportedEvents) {
      made.event = site.device.make_event(gpu::kInterprocessEvent);
      site.device->export_event(&made.what.handle, made.event.get());
      made.what.gpu = site.device.uuid();
      made.export_id = number_export(made.what);
    }
  } catch (const StatusError&) {
    // Not every platform has them, and the rank can do without.
  }
  if (!made.event) made.event = site.device.make_event();
  return marks_.emplace_back(std::move(made));
}

bool Gpus::admit(Operation& operation, std::initializer_list<Buffer*> buffers) {
  if (operation.mark == nullptr) return true;
  StreamEvent& mark = *operation.mark;
  bool is_opening = false;
  bool is_staged = false;
  for (Buffer* buffer : buffers) {
    if (buffer->is_exported()) {
      const Standing standing =
          exporter_->standing(buffer->device->export_id, buffer->device->what);
      is_opening |= standing == Standing::kPending;
      if (standing == Standing::kRefused) buffer->fallback = shm::Fallback::kRefused;
    }
    if (buffer->device) operation.fallback = std::max(operation.fallback, buffer->fallback);
    is_staged |= buffer->staged();
  }
  mark.is_reached = mark.is_reached || mark.site.device->query_event.is_ready(mark.event.get());

  if (operation.fallback != shm::Fallback::kNone) pin_slots(mark.site);
  // A staged buffer on the host counts too: the stream may still be copying into it.
  if (!is_staged && !mark.is_reached && mark.export_id != 0 &&
      exporter_->standing(mark.export_id, mark.what) == Standing::kOpen) {
    operation.event = mark.export_id;
    return !is_opening;
  }
  operation.event = 0;
  return mark.is_reached && !is_opening;
}

void Gpus::pin_slots(const Site& site) {
  if (std::exchange(has_tried_pinning_, true)) return;
  try {
    pinned_slots_ = site.device.pin(slots_.data(), slots_.size());
  } catch (const StatusError&) {
    // Copies through pageable memory are only slower.
  }
}

void Gpus::release(Operation& operation) {
  if (StreamEvent* mark = std::exchange(operation.mark, nullptr)) {
    mark->site.spare_marks.push_back(mark);
  }
}

void Gpus::withdraw() {
  if (!exporter_) return;
  exporter_->drop_all();
  exporter_->settle(Clock::now() + kWithdrawalGrace);
}

}  // namespace huddle::client

#include "libclient/call/stream_events.h"

#include "kernels/copy.h"

namespace huddle::client {
namespace {

/// Events beyond this many are not exported, so the rank itself waits for their streams.
constexpr std::size_t kMaxExportedEvents = 256;
constexpr std::chrono::seconds kCloseTimeout{2};

}  // namespace

void copy_for(const Operation& operation, const Buffer& own, std::byte* to, const std::byte* from,
              std::size_t bytes) {
  if (!own.device) return kernels::copy(to, from, bytes);
  const ContextState& context = operation.stream_event->context;
  const gpu::Device::Guard on(context.device);
  on->copy(gpu::address_of(to), gpu::address_of(from), bytes, context.copies.get());
  on->finish_stream(context.copies.get());
}

void StreamEvents::record(Operation& operation, const Buffer& in, const Buffer& out) {
  if (!in.device && !out.device) return;
  const DeviceMemory& memory = *on_one_gpu(in.device, out.device);
  auto* const stream = static_cast<gpu::Stream>(operation.stream);
  try {
    StreamEvent& recorded = *(operation.stream_event = &take_event(memory));
    const gpu::Device::Guard on(recorded.context.device);
    int capture = 0;
    on->is_capturing(stream, &capture);
    if (capture != 0) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, "a stream that is being captured into a CUDA graph");
    }
    const gpu::Result result = on->record_event.attempt(recorded.event.get(), stream);
    if (result == gpu::Result::kInvalidHandle) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT,
                        concat("a stream that is not of its buffers' GPU, ", memory.ordinal));
    }
    if (result != gpu::Result::kSuccess) on->fail(on->record_event.symbol(), result);
    recorded.is_reached = false;
  } catch (const StatusError& error) {
    release(operation);
    if (error.status != HUDDLE_ERROR_DEVICE) throw;
    throw StatusError(error.status, "a buffer that cannot be used: " + error.message);
  }
}

StreamEvent& StreamEvents::take_event(const DeviceMemory& memory) {
  if (!exporter_) register_exporter(exporter_ = std::make_shared<DeviceExporter>(daemon_));
  ContextState& context =
      contexts_.try_emplace({memory.ordinal, memory.context}, memory).first->second;
  if (!context.spare_events.empty()) {
    StreamEvent& spare = *context.spare_events.back();
    context.spare_events.pop_back();
    return spare;
  }
  StreamEvent made{context};
  try {
    if (events_.size() < kMaxExportedEvents) {
      made.event = context.device.make_event(gpu::kInterprocessEvent);
      context.device->export_event(&made.what.handle, made.event.get());
      made.what.gpu = context.device.uuid();
      made.export_id = assign_export_id(made.what);
    }
  } catch (const StatusError&) {
    // Not every platform has interprocess events. The rank then waits for the stream itself.
  }
  if (!made.event) made.event = context.device.make_event();
  return events_.emplace_back(std::move(made));
}

bool StreamEvents::admit(Operation& operation, std::initializer_list<Buffer*> buffers) {
  if (operation.stream_event == nullptr) return true;
  if (is_ready(operation, buffers)) {
    stop_holding(operation);
    return true;
  }
  const Time now = Clock::now();
  if (held_.insert(&operation).second) {
    holding_since_ = now;
    queues_.submissions().awaits_gpu.store(1, std::memory_order_relaxed);
    operation.deadline = deadline_after(now, operation.timeout_ms);
    // A thread that is asleep has to start polling.
    queues_.wake_own_threads();
  }
  if (now >= operation.deadline) queues_.request_abort(shm::AbortReason::kGpuOverdue);
  return false;
}

void StreamEvents::stop_holding(const Operation& operation) {
  if (held_.erase(&operation) != 0 && held_.empty()) {
    queues_.submissions().awaits_gpu.store(0, std::memory_order_relaxed);
  }
}

Time StreamEvents::next_poll(Time now) const {
  using namespace std::chrono_literals;
  if (held_.empty()) return kNever;
  return now + std::clamp<Duration>((now - holding_since_) / 16, 20us, 5ms);
}

bool StreamEvents::is_ready(Operation& operation, std::initializer_list<Buffer*> buffers) {
  StreamEvent& recorded = *operation.stream_event;
  bool is_opening = false;
  bool is_staged = false;
  for (Buffer* buffer : buffers) {
    if (buffer->is_exported()) {
      const ExportState state =
          exporter_->ensure_exported(buffer->device->export_id, buffer->device->what);
      is_opening |= state == ExportState::kPending;
      if (state == ExportState::kRefused) buffer->fallback = shm::Fallback::kRefused;
    }
    if (buffer->device) operation.fallback = std::max(operation.fallback, buffer->fallback);
    is_staged |= buffer->staged();
  }
  recorded.is_reached =
      recorded.is_reached || recorded.context.device->query_event.is_ready(recorded.event.get());

  if (operation.fallback != shm::Fallback::kNone) pin_slots(recorded.context);
  // The daemon can wait for the event only if this rank has nothing to copy. That goes for a staged
  // buffer on the host too, since the stream may still be copying into it.
  if (!is_staged && !recorded.is_reached && recorded.export_id != 0 &&
      exporter_->ensure_exported(recorded.export_id, recorded.what) == ExportState::kOpen) {
    operation.event = recorded.export_id;
    return !is_opening;
  }
  operation.event = 0;
  return recorded.is_reached && !is_opening;
}

void StreamEvents::pin_slots(const ContextState& context) {
  if (std::exchange(has_tried_pinning_, true)) return;
  try {
    pinned_slots_ =
        context.device.pin(queues_.staging_slot(0), shm::kWindow * queues_.segment().slot_bytes());
  } catch (const StatusError&) {
    // Copies through pageable memory still work, and are only slower.
  }
}

void StreamEvents::release(Operation& operation) {
  if (StreamEvent* recorded = std::exchange(operation.stream_event, nullptr)) {
    stop_holding(operation);
    recorded->context.spare_events.push_back(recorded);
  }
}

void StreamEvents::close_exports() {
  if (!exporter_) return;
  exporter_->drop_all();
  exporter_->flush(Clock::now() + kCloseTimeout);
}

}  // namespace huddle::client

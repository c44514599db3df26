#pragma once

#include <deque>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "gpu/device.h"
#include "libclient/call/operation.h"
#include "libclient/memory/buffer.h"
#include "libclient/memory/device_exporter.h"

namespace huddle::client {

/// One of the program's contexts, with what a group keeps in it.
struct ContextState {
  explicit ContextState(const DeviceMemory& memory)
      : device(memory.driver, memory.ordinal, memory.context), copies(device.make_stream()) {}

  const gpu::Device device;
  const gpu::Owned<gpu::Stream> copies;
  std::vector<StreamEvent*> spare_events;
};

/// An event, recorded on the caller's stream when an operation was submitted.
struct StreamEvent {
  ContextState& context;
  gpu::Owned<gpu::Event> event;
  /// 0 if it is not an interprocess event.
  std::uint64_t export_id = 0;
  shm::Export what;
  bool is_reached = false;
};

/// Copies to or from `own`, one of an operation's buffers, wherever that lies. Throws if a GPU
/// fails.
void copy_for(const Operation& operation, const Buffer& own, std::byte* to, const std::byte* from,
              std::size_t bytes);

/// Gets one rank's operations on GPU memory ready for the board. It does nothing for others. The
/// group's mutex guards it.
class StreamEvents {
 public:
  StreamEvents(std::shared_ptr<Connection> daemon, std::span<std::byte> slots)
      : daemon_(std::move(daemon)), slots_(slots) {}
  StreamEvents(const StreamEvents&) = delete;

  /// Notes how far the caller's stream has been filled. Throws what the rank passed.
  void record(Operation& operation, const Buffer& in, const Buffer& out);
  /// Whether the operation may be posted, which settles the path of its buffers. Until then it
  /// waits for the daemon to open them, or for its stream if this rank has to read or write them.
  /// Throws if its GPU has failed.
  bool admit(Operation& operation, std::initializer_list<Buffer*> buffers);
  void release(Operation& operation);

  /// Has the daemon close everything, which it must do before the events are destroyed.
  void close_exports();

 private:
  StreamEvent& take_event(const DeviceMemory& memory);
  void pin_slots(const ContextState& context);

  const std::shared_ptr<Connection> daemon_;
  const std::span<std::byte> slots_;
  std::shared_ptr<DeviceExporter> exporter_;
  std::map<std::pair<gpu::Ordinal, gpu::Context>, ContextState> contexts_;
  std::deque<StreamEvent> events_;
  bool has_tried_pinning_ = false;
  gpu::Owned<std::byte*> pinned_slots_;
};

}  // namespace huddle::client

// How a rank hands its daemon GPU memory and events: by CUDA IPC handle.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>

namespace huddle::shm {

/// Exports are numbered from here, so that a BufferRef can name one in place of a segment.
inline constexpr std::uint64_t kFirstExport = 1ULL << 63;

/// Of one connection's AddExport and DropExport. Its socket has room for their answers.
inline constexpr std::size_t kMaxUnansweredExports = 64;

/// A whole device allocation, or an interprocess event.
struct Export {
  /// The UUID of its GPU.
  std::array<char, 16> gpu{};
  std::array<char, 64> handle{};
  /// 0 for an event.
  std::uint64_t bytes = 0;
  /// Random, so that no two allocations are taken for one, even if their handles are equal.
  std::uint64_t nonce = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the comparison with 0.
  auto operator<=>(const Export&) const = default;
  void fields(auto& codec) { codec(gpu, handle, bytes, nonce); }
};

/// Why a rank copies a buffer in GPU memory through the staging area itself.
enum class Fallback : std::uint32_t {
  kNone,
  /// Managed memory, and that of memory pools and the virtual memory API.
  kNoHandle,
  /// The daemon could not open it.
  kRefused,
  /// The call is coalesced or sparse, or its buffers overlap.
  kLayout,
};

}  // namespace huddle::shm

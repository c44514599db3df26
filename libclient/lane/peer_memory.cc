#include "libclient/lane/peer_memory.h"

#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/token.h"

namespace huddle::client {
namespace {

/// Under Yama, a process may by default trace only its descendants, and ranks are not that.
bool is_restricted_by_yama() {
  static const bool is_restricted = [] {
    const std::string scope = contents_of("/proc/sys/kernel/yama/ptrace_scope");
    return !scope.empty() && scope.front() != '0';
  }();
  return is_restricted;
}

/// A filter is for one thread, and may be installed at any time.
bool has_seccomp_filter() { return prctl(PR_GET_SECCOMP) > 0; }

iovec remote(std::uint64_t address, std::size_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in another process.
  return {reinterpret_cast<void*>(address), bytes};
}

}  // namespace

PeerMemory::PeerMemory(RankQueues& queues)
    : queues_(queues),
      cookie_(Token::random().words[0]),
      pid_namespace_(namespace_id("pid")),
      access_(queues.local_ranks()) {
  queues.submissions().process = {getpid(), pid_namespace_,
                                  reinterpret_cast<std::uintptr_t>(&cookie_), cookie_};
}

[[gnu::noinline]] bool PeerMemory::can_read(std::size_t local_rank) {
  if (access_[local_rank] == Access::kUntried) {
    const shm::ProcessIdentity& peer = queues_.segment().submission_queue(local_rank).process;
    const bool works = pid_namespace_ != 0 && peer.pid_namespace == pid_namespace_ &&
                       !is_restricted_by_yama() && copy_from(local_rank, 0, {});
    access_[local_rank] = works ? Access::kAllowed : Access::kDenied;
  }
  return access_[local_rank] == Access::kAllowed;
}

bool PeerMemory::can_read_others() {
  if (access_to_all_ == Access::kUntried) {
    bool works = true;
    for (std::size_t i = 0; works && i < std::min(access_.size(), shm::kMaxSetSize); ++i) {
      works = can_read((queues_.local_rank() + i) % access_.size());
    }
    access_to_all_ = works ? Access::kAllowed : Access::kDenied;
  }
  return access_to_all_ == Access::kAllowed;
}

bool PeerMemory::copy_from(std::size_t local_rank, std::uint64_t address,
                           std::span<std::byte> to) const {
  if (has_seccomp_filter()) return false;
  const auto peer = snapshot(queues_.segment().submission_queue(local_rank).process);
  std::uint64_t cookie = 0;
  const std::array own{iovec{&cookie, sizeof cookie}, iovec{to.data(), to.size()}};
  const std::array theirs{remote(peer.cookie_address, sizeof cookie), remote(address, to.size())};
  const ssize_t bytes = process_vm_readv(static_cast<pid_t>(peer.pid), own.data(), own.size(),
                                         theirs.data(), theirs.size(), 0);
  return std::cmp_equal(bytes, sizeof cookie + to.size()) && cookie == peer.cookie;
}

bool PeerMemory::read(std::size_t local_rank, std::uint64_t address, std::span<std::byte> to,
                      const std::atomic<std::uint32_t>& has_failed) const {
  if (!copy_from(local_rank, address, to)) return false;
  full_fence();
  const shm::SubmissionQueue& peer = queues_.segment().submission_queue(local_rank);
  return has_failed.load() == 0 && peer.abort_reason.load() == shm::AbortReason::kNo &&
         peer.is_dropped.load() == 0;
}

}  // namespace huddle::client

#pragma once

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "base/descriptor.h"
#include "base/text.h"

namespace huddle::daemon {

inline std::size_t descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return std::min<rlim_t>(limit.rlim_cur, 1 << 20);
}

/// How many unauthenticated connections each port keeps open.
inline std::size_t max_strangers() { return std::min<std::size_t>(descriptor_limit() / 8, 1024); }

/// Throws unless `needed` more descriptors can be opened. New work is refused before they run out,
/// because running groups still need some for links, and ZeroMQ spins or aborts when it has none.
inline void require_descriptors(std::size_t needed, std::string_view purpose) {
  std::vector<Descriptor> probes;
  while (probes.size() < needed) {
    Descriptor probe(::open("/", O_PATH | O_CLOEXEC));
    if (!probe) {
      // Throwing may itself need a descriptor, as it does under a sanitizer.
      const std::size_t free = std::exchange(probes, {}).size();
      throw StatusError(HUDDLE_ERROR_QUOTA,
                        concat("the daemon needs ", needed, " free descriptors ", purpose,
                               ", but has ", free, ". Raise its `ulimit -n`"));
    }
    probes.push_back(std::move(probe));
  }
}

}  // namespace huddle::daemon

#pragma once

#include <fcntl.h>

#include <string_view>
#include <vector>

#include "shm/descriptor.h"
#include "shm/text.h"

namespace huddle::daemon {

/// Throws unless so many more descriptors could be opened. Newcomers are refused while some are
/// left, because running groups still need them for links, and ZeroMQ spins or aborts without.
inline void require_descriptors(std::size_t needed, std::string_view purpose) {
  std::vector<shm::Descriptor> probes;
  while (probes.size() < needed) {
    shm::Descriptor probe(::open("/", O_PATH | O_CLOEXEC));
    if (!probe) {
      throw shm::Error(HUDDLE_ERROR_QUOTA,
                       shm::concat("the daemon needs ", needed, " free descriptors ", purpose,
                                   ", but has ", probes.size(), ". Raise its `ulimit -n`"));
    }
    probes.push_back(std::move(probe));
  }
}

}  // namespace huddle::daemon

#include "shm/machine.h"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "shm/text.h"

namespace huddle::shm {

std::string network_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  if (boot.empty()) {
    std::array<char, 256> host{};
    gethostname(host.data(), host.size() - 1);
    boot = host.data();
  }
  struct stat name_space {};
  stat("/proc/thread-self/ns/net", &name_space);
  return concat(boot, "/", name_space.st_ino);
}

}  // namespace huddle::shm

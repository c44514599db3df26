#include "daemon/net/fabric/library.h"

#include <dlfcn.h>

#include "base/text.h"

namespace huddle::daemon {

const Libfabric& Libfabric::load() {
  static const Libfabric library = [] {
    // It is never unloaded, because providers leave threads and exit handlers behind.
    void* handle = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
    const auto fail = [] {
      return StatusError(HUDDLE_ERROR_SYSTEM, concat("libfabric cannot be loaded: ", dlerror()));
    };
    if (handle == nullptr) throw fail();
    const auto find = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(handle, name));
      if (function == nullptr) throw fail();
    };
    Libfabric found{};
    find(found.getinfo, "fi_getinfo");
    find(found.dupinfo, "fi_dupinfo");
    find(found.freeinfo, "fi_freeinfo");
    find(found.fabric, "fi_fabric");
    find(found.strerror, "fi_strerror");
    return found;
  }();
  return library;
}

StatusError Libfabric::error(int code, std::string_view what) {
  return {HUDDLE_ERROR_DAEMON_LOST, concat("libfabric cannot ", what, ": ", load().strerror(code))};
}

void Libfabric::check(long result, std::string_view what) {
  if (result < 0) throw error(static_cast<int>(-result), what);
}

}  // namespace huddle::daemon

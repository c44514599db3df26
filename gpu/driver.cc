#include "gpu/driver.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/text.h"

namespace huddle::gpu {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

}  // namespace

const Driver& Driver::load() {
  if (dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL) == nullptr) {
    throw StatusError(HUDDLE_ERROR_DEVICE, concat("there is no CUDA driver: ", dlerror()));
  }
  const Driver& driver = *adopt();
  driver.init(0);
  return driver;
}

const Driver* Driver::adopt() {
  void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  static const Driver driver(library);
  return &driver;
}

void* Driver::find(const char* symbol) const { return dlsym(library_, symbol); }

void Driver::fail(const char* symbol, Result result) const {
  const char* name = nullptr;
  const char* words = nullptr;
  error_name.attempt(result, &name);
  error_string.attempt(result, &words);
  throw StatusError(HUDDLE_ERROR_DEVICE, name != nullptr && words != nullptr
                                             ? concat(symbol, " gave ", name, " (", words, ")")
                                             : concat(symbol, " gave CUDA error ", result));
}

}  // namespace huddle::gpu

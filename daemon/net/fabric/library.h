// libfabric, loaded with dlopen so that the daemon runs without it. All of its other functions are
// inline, and go through the objects that these return.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"

namespace huddle::daemon {

struct Libfabric {
  /// Throws if the library is missing.
  static const Libfabric& load();

  /// Throws if `result` is an error code.
  static void check(long result, std::string_view what);
  static StatusError error(int code, std::string_view what);

  decltype(&fi_getinfo) getinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_strerror) strerror;
};

struct FreeInfo {
  void operator()(fi_info* info) const { Libfabric::load().freeinfo(info); }
};
using FabricInfo = std::unique_ptr<fi_info, FreeInfo>;

struct CloseFid {
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class Object>
using Fid = std::unique_ptr<Object, CloseFid>;

/// Calls `open(&object)`, and owns the result.
template <class Object>
Fid<Object> open_fid(std::string_view what, const auto& open) {
  Object* object = nullptr;
  Libfabric::check(open(&object), what);
  return Fid<Object>(object);
}

}  // namespace huddle::daemon

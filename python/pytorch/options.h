#pragma once

#include "python/pytorch/releases.h"

namespace huddle::pytorch {

/// What `ProcessGroupGloo.create_device` returns when Huddle replaces Gloo.
struct NetworkDevice {
  /// Empty if the device names no interface.
  std::string interface;
};

/// A backend's options. They have the members of Gloo's, in the same order: see BackendBase.
struct BackendOptions final : OptionsBase {
  /// `backend` is the name that the program has asked for, "huddle" or "gloo".
  explicit BackendOptions(std::string backend_name) : OptionsBase(std::move(backend_name)) {}

  c10::intrusive_ptr<c10d::Backend::Options> clone() const override {
    return c10::make_intrusive<BackendOptions>(*this);
  }
  bool replaces_gloo() const { return backend == "gloo"; }

  std::vector<std::shared_ptr<NetworkDevice>> devices;
  /// Only kept for those who read it. The daemon chooses its own threads.
  int threads = 2;
};

}  // namespace huddle::pytorch

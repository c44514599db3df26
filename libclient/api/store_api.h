#pragma once

#include <huddle/store.h>

#include "libclient/stores/store.h"

namespace huddle::client {

/// Returns the store behind a handle that `function` was passed. Throws if the handle is null, or
/// was inherited through a fork.
std::shared_ptr<Store> store_of(const huddle_store* handle, const char* function);

}  // namespace huddle::client

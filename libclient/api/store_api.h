#pragma once

#include <huddle/store.h>

#include "libclient/stores/store.h"

namespace huddle::client {

/// A share of the store behind a handle that `function` was passed. Throws if it cannot be used.
std::shared_ptr<Store> store_of(const huddle_store* handle, const char* function);

}  // namespace huddle::client

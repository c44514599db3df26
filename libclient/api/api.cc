// The C API's groups, memory, requests and errors.
#include <huddle/huddle.h>

#include "libclient/api/handles.h"
#include "libclient/api/store_api.h"
#include "libclient/bootstrap/grow.h"
#include "libclient/bootstrap/join.h"
#include "libclient/bootstrap/shrink.h"
#include "libclient/bootstrap/split.h"
#include "libclient/process/options.h"

namespace client = huddle::client;
using client::group_of;
using client::guarded;
using client::last_error;
using client::required;
using client::usable;
using huddle::concat;
using huddle::StatusError;

namespace {

/// Waits until the deadline at the latest, and returns whether the operation has ended.
bool ended(const huddle_request& request, huddle::Time deadline, bool starts_timeout) {
  if (request.operation->done) return true;
  const auto group = request.group.lock();
  return group ? group->wait(*request.operation, deadline, starts_timeout)
               : request.operation->done.load();
}

bool has_succeeded(const huddle_request* request) {
  return request != nullptr && request->fork_depth == client::fork_depth() &&
         request->operation->done && !request->operation->error;
}

void throw_if_failed(huddle_request& request) {
  if (!request.operation->error) return;
  request.has_reported_error = true;
  throw StatusError(*request.operation->error);
}

template <class Options>
Options read_options(const char* function, const Options* given, const Options& defaults) {
  try {
    return client::read_options<Options>(given, defaults, concat(function, "_options").c_str());
  } catch (const StatusError& error) {
    throw StatusError(error.status, concat(function, " was passed ", error.message));
  }
}

/// Null if the options have no store handle.
std::shared_ptr<client::Store> store_in(const huddle_join_options& options) {
  try {
    return options.store != nullptr ? client::store_of(options.store, "huddle_join") : nullptr;
  } catch (const StatusError& error) {
    throw error.about(client::describe_join(options));
  }
}

}  // namespace

huddle_status huddle_join(const huddle_join_options* options, huddle_group** group) {
  return guarded([&] {
    required(group, "huddle_join", "group") = nullptr;
    const auto known =
        read_options<huddle_join_options>("huddle_join", options, HUDDLE_JOIN_OPTIONS_INIT);
    *group = new huddle_group{client::join(known, store_in(known).get())};
  });
}

huddle_status huddle_split(huddle_group* parent, int color, int key, const char* name,
                           huddle_group** group) {
  return guarded([&] {
    if (group != nullptr) *group = nullptr;
    auto part =
        client::split(*group_of(parent, "huddle_split"), {color, key, name, group != nullptr});
    if (part && group != nullptr) *group = new huddle_group{std::move(part)};
  });
}

huddle_status huddle_shrink(huddle_group* group, huddle_group** survivors) {
  return guarded([&] {
    required(survivors, "huddle_shrink", "result") = nullptr;
    *survivors = new huddle_group{client::shrink(*group_of(group, "huddle_shrink"))};
  });
}

huddle_status huddle_grow(huddle_group* group, const huddle_grow_options* options,
                          huddle_group** grown) {
  return guarded([&] {
    required(grown, "huddle_grow", "result") = nullptr;
    const auto old = group_of(group, "huddle_grow");
    const auto known =
        read_options<huddle_grow_options>("huddle_grow", options, HUDDLE_GROW_OPTIONS_INIT);
    const auto store =
        known.store != nullptr ? client::store_of(known.store, "huddle_grow") : nullptr;
    *grown = new huddle_group{client::grow(*old, known, store.get())};
  });
}

huddle_status huddle_leave(huddle_group* group) {
  return guarded([&] {
    const std::unique_ptr<huddle_group> handle(&usable(group, "huddle_leave", "group"));
    handle->group->leave();
  });
}

huddle_status huddle_abort(huddle_group* group) {
  return guarded([&] { group_of(group, "huddle_abort")->abort(); });
}

huddle_status huddle_check(huddle_group* group) {
  return guarded([&] { group_of(group, "huddle_check")->check(); });
}

int huddle_rank(const huddle_group* group) { return group != nullptr ? group->group->rank() : -1; }

int huddle_size(const huddle_group* group) { return group != nullptr ? group->group->size() : -1; }

huddle_status huddle_alloc(size_t bytes, void** memory) {
  return guarded([&] {
    required(memory, "huddle_alloc", "result") = nullptr;
    try {
      *memory = client::allocate(bytes);
    } catch (const StatusError& error) {
      throw error.about("huddle_alloc");
    }
  });
}

huddle_status huddle_free(void* memory) {
  return guarded([&] { client::deallocate(memory); });
}

huddle_status huddle_device_forget(const void* memory) {
  return guarded([&] { client::forget_device_memory(memory); });
}

huddle_status huddle_test(huddle_request* request, int* done) {
  return guarded([&] {
    required(done, "huddle_test", "result") = 0;
    *done =
        ended(usable(request, "huddle_test", "request"), huddle::Time(), /*starts_timeout=*/true)
            ? 1
            : 0;
    if (*done != 0) throw_if_failed(*request);
  });
}

huddle_status huddle_wait(huddle_request* request, int64_t timeout_ms) {
  if (has_succeeded(request)) return HUDDLE_OK;
  return guarded([&] {
    const auto deadline =
        timeout_ms < 0 ? huddle::kNever : huddle::deadline_after(huddle::Clock::now(), timeout_ms);
    if (!ended(usable(request, "huddle_wait", "request"), deadline,
               /*starts_timeout=*/timeout_ms != 0)) {
      throw StatusError(HUDDLE_PENDING,
                        concat(request->operation->title(), " is still pending after ",
                               huddle::in_seconds(timeout_ms)));
    }
    throw_if_failed(*request);
  });
}

huddle_status huddle_restart_timeout(huddle_request* request, int64_t timeout_ms) {
  return guarded([&] {
    const auto group = usable(request, "huddle_restart_timeout", "request").group.lock();
    if (group) group->restart_timeout(*request->operation, timeout_ms);
  });
}

huddle_status huddle_notify(huddle_request* request, void (*callback)(void*), void* context) {
  return guarded([&] {
    const auto group = usable(request, "huddle_notify", "request").group.lock();
    required(callback, "huddle_notify", "callback");
    if (!group || !group->adopt(*request->operation, {callback, context})) callback(context);
  });
}

void huddle_request_free(huddle_request* request) {
  // A forked child must not touch its parent's objects, whose locks may be held for ever.
  if (request == nullptr || request->fork_depth != client::fork_depth()) return;
  if (has_succeeded(request) && !request->cache_key) return delete request;
  guarded([&] {
    const std::unique_ptr<huddle_request> handle(request);
    const bool is_done = handle->operation->done;
    const bool is_good = is_done && !handle->operation->error;
    if (is_good ? !handle->cache_key : is_done && handle->has_reported_error) return;
    const auto group = handle->group.lock();
    if (!group) return;
    if (is_good) {
      group->recycle(*handle->cache_key,
                     std::static_pointer_cast<client::QueuedCall>(handle->operation));
    } else if (handle->has_reported_error) {
      // Only a call with hooks gets here. Its finish hook will be told of any error.
      group->adopt(*handle->operation);
    } else {
      group->abandon(*handle->operation);
    }
  });
}

const char* huddle_last_error(void) { return last_error.message.data(); }

int huddle_last_culprit(void) { return last_error.culprit; }

const char* huddle_status_name(huddle_status status) { return huddle::status_name(status); }

const char* huddle_version(void) { return HUDDLE_RELEASE; }

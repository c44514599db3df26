/* Stores: keys and values that all ranks can reach, where they meet. huddle_join opens one by
 * itself, so these functions are for programs that choose, share or bring their own.
 *
 * Keys are strings and values are any bytes. Any thread may use a store, and one that waits holds
 * up no other. Timeouts are in milliseconds: 0 looks once, and a negative one is no limit.
 */
#ifndef HUDDLE_STORE_H_
#define HUDDLE_STORE_H_

#include <stddef.h>
#include <stdint.h>

#include <huddle/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Counts its references. A function that makes a store gives the caller the first. */
typedef struct huddle_store huddle_store;

/* Opens file:///DIR, tcp://HOST:PORT or redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], and waits up to
 * timeout_ms for a server that is not up yet. */
HUDDLE_API huddle_status huddle_store_open(const char* url, int64_t timeout_ms,
                                           huddle_store** store);
/* Serves tcp://HOST:PORT from a thread of this process, for as long as the store lives. Port 0
 * takes a free one, which huddle_store_url tells. */
HUDDLE_API huddle_status huddle_store_host(const char* url, huddle_store** store);
/* A view of `base` in which every key starts with `prefix` and a slash. It keeps `base` alive. */
HUDDLE_API huddle_status huddle_store_with_prefix(huddle_store* base, const char* prefix,
                                                  huddle_store** store);

/* A store of the caller's. The callbacks do what the functions of the same names do, and run on the
 * threads that use the store. They return HUDDLE_OK, or any other status for a failure. */
typedef struct huddle_store_callbacks {
  size_t struct_size;
  void* context;
  huddle_status (*set)(void* context, const char* key, const void* value, size_t size);
  /* Sets *value to memory from malloc, which Huddle frees, or returns HUDDLE_ERROR_TIMEOUT. If it
   * does that early, it is called again. */
  huddle_status (*wait_get)(void* context, const char* key, int64_t timeout_ms, void** value,
                            size_t* size);
  /* The rest may be NULL. Without this one, keys stay. */
  huddle_status (*remove)(void* context, const char* key);
  /* The words for the failure that a callback has just returned on this thread. */
  const char* (*last_error)(void* context);
  /* Called once, when nothing uses the store any more. */
  void (*destroy)(void* context);
} huddle_store_callbacks;

#define HUDDLE_STORE_CALLBACKS_INIT \
  { sizeof(huddle_store_callbacks), NULL, NULL, NULL, NULL, NULL, NULL }

/* Copies the struct. If it fails, the context is still the caller's to destroy. */
HUDDLE_API huddle_status huddle_store_from_callbacks(const huddle_store_callbacks* callbacks,
                                                     huddle_store** store);

/* Add and drop a reference. NULL is ignored. */
HUDDLE_API void huddle_store_retain(huddle_store* store);
HUDDLE_API void huddle_store_release(huddle_store* store);

/* Where others can open the store, without a user or password. Empty for a prefix, for callbacks
 * and for NULL. Valid as long as the store. */
HUDDLE_API const char* huddle_store_url(const huddle_store* store);

/* Readers see the old value or the new one, never a part. */
HUDDLE_API huddle_status huddle_store_set(huddle_store* store, const char* key, const void* value,
                                          size_t size);
/* Waits until the key has a value, and gives a copy that the caller frees with free(). Returns
 * HUDDLE_ERROR_TIMEOUT if there is none in time. */
HUDDLE_API huddle_status huddle_store_wait_get(huddle_store* store, const char* key,
                                               int64_t timeout_ms, void** value, size_t* size);
/* A key that is absent is no error. */
HUDDLE_API huddle_status huddle_store_remove(huddle_store* store, const char* key);

#ifdef __cplusplus
}
#endif

#endif /* HUDDLE_STORE_H_ */

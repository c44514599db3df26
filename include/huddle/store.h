/* A store is a key-value service that all ranks can reach, and through which they find each other.
 * huddle_join opens a store by itself, so you need these functions only to choose a store in code,
 * to share one between joins, or to supply your own.
 *
 * Keys are strings, and values are arbitrary bytes. Any thread may use a store, and a thread that
 * is waiting for a key does not block other threads. Timeouts are in milliseconds: 0 means to check
 * once without waiting, and a negative value means no limit.
 */
#ifndef HUDDLE_STORE_H_
#define HUDDLE_STORE_H_

#include <stddef.h>
#include <stdint.h>

#include <huddle/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A store is reference-counted. A function that creates a store gives the caller the first
 * reference. */
typedef struct huddle_store huddle_store;

/* Opens file:///DIR, tcp://HOST:PORT or redis://[[USER]:PASSWORD@]HOST[:PORT][/DB], and waits up to
 * timeout_ms for a server that is not up yet. */
HUDDLE_API huddle_status huddle_store_open(const char* url, int64_t timeout_ms,
                                           huddle_store** store);
/* Runs a server for tcp://HOST:PORT on a thread of this process, for as long as the store exists.
 * Port 0 picks a free port, which you can read from huddle_store_url. */
HUDDLE_API huddle_status huddle_store_host(const char* url, huddle_store** store);
/* Creates a view of `base` that puts `prefix` and a slash in front of every key. The view holds a
 * reference to `base`. */
HUDDLE_API huddle_status huddle_store_with_prefix(huddle_store* base, const char* prefix,
                                                  huddle_store** store);

/* A store that the caller implements. Each callback does the job of the huddle_store_ function of
 * the same name, and runs on the thread that uses the store. It returns HUDDLE_OK, or any other
 * status for a failure. */
typedef struct huddle_store_callbacks {
  size_t struct_size;
  void* context;
  huddle_status (*set)(void* context, const char* key, const void* value, size_t size);
  /* Sets *value to memory from malloc, which Huddle frees, or returns HUDDLE_ERROR_TIMEOUT. If it
   * returns HUDDLE_ERROR_TIMEOUT before the timeout has run out, Huddle calls it again. */
  huddle_status (*wait_get)(void* context, const char* key, int64_t timeout_ms, void** value,
                            size_t* size);
  /* This callback and the following ones may be NULL. Without `remove`, keys stay in the store. */
  huddle_status (*remove)(void* context, const char* key);
  /* Returns the message for the failure that a callback has just reported on this thread. */
  const char* (*last_error)(void* context);
  /* Called once, when nothing uses the store any more. */
  void (*destroy)(void* context);
  /* Any text that is the same on all of a job's ranks and differs between stores, such as the
   * server's address. It keeps jobs that have no other identity from sharing a private daemon. */
  const char* address;
} huddle_store_callbacks;

#define HUDDLE_STORE_CALLBACKS_INIT \
  { sizeof(huddle_store_callbacks), NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* Creates a store from a copy of `callbacks`. If this fails, `destroy` is not called, and the
 * caller still owns the context. */
HUDDLE_API huddle_status huddle_store_from_callbacks(const huddle_store_callbacks* callbacks,
                                                     huddle_store** store);

/* These add and drop a reference. NULL is ignored. */
HUDDLE_API void huddle_store_retain(huddle_store* store);
HUDDLE_API void huddle_store_release(huddle_store* store);

/* The URL at which other processes can open the store, without any user or password. It is empty
 * for a prefixed view, for a store made from callbacks, and for NULL. It stays valid as long as the
 * store exists. */
HUDDLE_API const char* huddle_store_url(const huddle_store* store);

/* Sets a key's value atomically: a reader sees the old value or the new one, never a part of
 * one. */
HUDDLE_API huddle_status huddle_store_set(huddle_store* store, const char* key, const void* value,
                                          size_t size);
/* Waits until the key has a value, and sets *value to a copy that the caller must free with free().
 * Returns HUDDLE_ERROR_TIMEOUT if the key has no value in time. */
HUDDLE_API huddle_status huddle_store_wait_get(huddle_store* store, const char* key,
                                               int64_t timeout_ms, void** value, size_t* size);
/* Removes a key. It is not an error if the key does not exist. */
HUDDLE_API huddle_status huddle_store_remove(huddle_store* store, const char* key);

#ifdef __cplusplus
}
#endif

#endif /* HUDDLE_STORE_H_ */

#include "libclient/stores/store.h"

#include "libclient/stores/file_store.h"
#include "shm/error.h"

namespace huddle::client {

std::shared_ptr<Store> open_store(const std::string& url) {
  if (url.starts_with("file:///"))
    return std::make_shared<FileStore>(url.substr(url.find("/") + 2));
  throw shm::Error(HUDDLE_ERROR_ARGUMENT, shm::concat("the store ", shm::quote(url),
                                                      " (HUDDLE_STORE) is not file:///DIR"));
}

}  // namespace huddle::client

#include "libclient/stores/file_store.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>

#include "base/descriptor.h"
#include "base/token.h"

namespace huddle::client {
namespace {

/// The name is readable and short enough for any file system. A hash keeps different keys apart.
std::string file_name(const std::string& key) {
  std::string name = key.substr(0, 128);
  for (char& c : name) {
    const bool plain = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (!plain) c = '_';
  }
  return concat(name, "-", fingerprint(key));
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  return true;
}

}  // namespace

FileStore::FileStore(std::string directory) : directory_(std::move(directory)) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = directory_.find('/', end + 1);
    const std::string parent = directory_.substr(0, end);
    if (access(parent.c_str(), F_OK) != 0 && mkdir(parent.c_str(), 0700) != 0 && errno != EEXIST) {
      fail("create");
    }
  }
}

void FileStore::set(const std::string& key, const std::string& value) {
  const std::string temporary = concat(directory_, "/.", Token::random().hex());
  Descriptor file = open_descriptor(
      [&] { return ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!file || !write_all(file.get(), value) || ::close(file.release()) != 0 ||
      std::rename(temporary.c_str(), concat(directory_, "/", file_name(key)).c_str()) != 0) {
    const int code = errno;
    unlink(temporary.c_str());
    errno = code;
    fail("write to");
  }
}

std::optional<std::string> FileStore::wait_at_pace(const std::string& key, Time deadline,
                                                   Backoff& backoff) {
  do {
    if (auto value = read(key)) return value;
  } while (backoff.pause(deadline));
  return std::nullopt;
}

void FileStore::remove(const std::string& key) {
  if (unlink(concat(directory_, "/", file_name(key)).c_str()) != 0 && errno != ENOENT) {
    fail("remove a file from");
  }
}

std::optional<std::string> FileStore::read(const std::string& key) const {
  const StandardStreamGuard guard;
  // Opening the directory makes NFS forget that the file was missing a moment ago.
  const Descriptor directory(::open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!directory) fail("open");
  const Descriptor file(openat(directory.get(), file_name(key).c_str(), O_RDONLY | O_CLOEXEC));
  std::string value;
  std::array<char, 4096> buffer{};
  while (file) {
    const ssize_t bytes = ::read(file.get(), buffer.data(), buffer.size());
    if (bytes == 0) return value;
    if (bytes < 0 && errno != EINTR) break;
    if (bytes > 0) value.append(buffer.data(), static_cast<std::size_t>(bytes));
  }
  if (errno != ENOENT && errno != ESTALE) fail("read from");
  return std::nullopt;
}

void FileStore::fail(const char* action) const {
  const int code = errno;
  const std::string what = concat("cannot ", action, " the store's directory ", directory_);
  throw StatusError(HUDDLE_ERROR_STORE, system_error(what, code).message);
}

}  // namespace huddle::client

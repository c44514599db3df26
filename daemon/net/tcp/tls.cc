#include "daemon/net/tcp/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <system_error>

namespace huddle::daemon {
namespace {

constexpr std::string_view kKeyName = "huddle";
/// TLS_AES_128_GCM_SHA256.
constexpr std::array<unsigned char, 2> kCipher{0x13, 0x01};
constexpr std::size_t kRecordBytes = 16 << 10;
/// Limits how much is encrypted at once, because an urgent frame cannot overtake encrypted bytes.
constexpr std::size_t kMaxBurstBytes = 128 << 10;

std::string take_reason() {
  const int code = errno;
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  if (reason != nullptr) return reason;
  return code == 0 ? "it closed the connection" : std::generic_category().message(code);
}

[[noreturn]] void fail(const char* context) {
  throw StatusError(HUDDLE_ERROR_DAEMON_LOST, context + take_reason());
}

}  // namespace

struct TlsContext::Callbacks {
  static SSL_SESSION* session_with_key(SSL* connection) {
    const auto* self =
        static_cast<const TlsContext*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(connection)));
    SSL_SESSION* session = SSL_SESSION_new();
    if (session != nullptr &&
        SSL_SESSION_set1_master_key(session, self->key_.data(), self->key_.size()) == 1 &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(connection, kCipher.data())) == 1 &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION) == 1) {
      return session;
    }
    SSL_SESSION_free(session);
    return nullptr;
  }

  static int client_psk(SSL* connection, const EVP_MD* /*digest*/, const unsigned char** name,
                        std::size_t* size, SSL_SESSION** session) {
    *name = reinterpret_cast<const unsigned char*>(kKeyName.data());
    *size = kKeyName.size();
    *session = session_with_key(connection);
    return *session != nullptr ? 1 : 0;
  }

  static int server_psk(SSL* connection, const unsigned char* /*name*/, std::size_t /*size*/,
                        SSL_SESSION** session) {
    *session = session_with_key(connection);
    return *session != nullptr ? 1 : 0;
  }
};

TlsContext::TlsContext(const ClusterKey& key)
    : key_(key.tls), context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") != 1 ||
      SSL_CTX_set_num_tickets(context, 0) != 1) {
    fail("OpenSSL cannot set up TLS 1.3: ");
  }
  SSL_CTX_set_app_data(context, this);
  SSL_CTX_set_psk_use_session_callback(context, Callbacks::client_psk);
  SSL_CTX_set_psk_find_session_callback(context, Callbacks::server_psk);
  // An end of stream without close_notify is safe, because the link detects a truncated frame.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_TICKET);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_default_read_buffer_len(context, kMaxBurstBytes);
}

TlsStream::TlsStream(Descriptor socket, const TlsContext& context, bool dialled)
    : TcpStream(std::move(socket)), session_(SSL_new(context.context_.get()), SSL_free) {
  if (!session_ || SSL_set_rfd(session_.get(), fd()) != 1) throw std::bad_alloc();
  ciphertext_ = BIO_new(BIO_s_mem());
  if (ciphertext_ == nullptr) throw std::bad_alloc();
  SSL_set0_wbio(session_.get(), ciphertext_);
  // No authority is trusted, so a server that offers a certificate in place of the key fails.
  if (dialled) SSL_set_verify(session_.get(), SSL_VERIFY_PEER, nullptr);
  (dialled ? SSL_set_connect_state : SSL_set_accept_state)(session_.get());
}

bool TlsStream::establish() {
  const int result = SSL_do_handshake(session_.get());
  const bool may_continue =
      result == 1 || SSL_get_error(session_.get(), result) == SSL_ERROR_WANT_READ;
  const std::string reason = may_continue ? "" : take_reason();
  // A new connection always has room for a handshake, and for the alert that ends one.
  if (!flush()) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it takes no data");
  if (!may_continue)
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "the TLS handshake failed: " + reason);
  if (result == 1 && SSL_session_reused(session_.get()) != 1) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it does not hold the cluster key");
  }
  return result == 1;
}

bool TlsStream::flush() {
  char* bytes = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(ciphertext_, &bytes));
  if (size == 0) return true;
  const iovec rest{bytes + flushed_, size - flushed_};
  flushed_ += TcpStream::write({&rest, 1});
  if (flushed_ < size) return false;
  BIO_reset(ciphertext_);
  flushed_ = 0;
  return true;
}

void TlsStream::encrypt(const void* bytes, std::size_t size) {
  std::size_t taken = 0;
  if (size != 0 && SSL_write_ex(session_.get(), bytes, size, &taken) != 1) fail("TLS failed: ");
}

std::size_t TlsStream::write(std::span<const iovec> parts) {
  std::size_t taken = 0;
  std::size_t offset = 0;
  while (!parts.empty() && flush()) {
    for (const std::size_t before = taken; !parts.empty() && taken - before < kMaxBurstBytes;) {
      const char* bytes = static_cast<const char*>(parts.front().iov_base) + offset;
      std::size_t size = std::min(parts.front().iov_len - offset, kMaxBurstBytes);
      if (gathered_.empty() && size >= kRecordBytes) {
        encrypt(bytes, size);
      } else {
        size = std::min(size, kRecordBytes - gathered_.size());
        gathered_.insert(gathered_.end(), bytes, bytes + size);
      }
      taken += size;
      offset += size;
      if (offset == parts.front().iov_len) {
        parts = parts.subspan(1);
        offset = 0;
      }
      if (gathered_.size() == kRecordBytes || parts.empty() || taken - before >= kMaxBurstBytes) {
        encrypt(gathered_.data(), gathered_.size());
        gathered_.clear();
      }
    }
  }
  if (parts.empty()) flush();
  return taken;
}

bool TlsStream::is_still_open(int result) const {
  const int outcome = SSL_get_error(session_.get(), result);
  if (outcome == SSL_ERROR_ZERO_RETURN) return false;
  if (outcome != SSL_ERROR_WANT_READ) fail(outcome == SSL_ERROR_SSL ? "TLS failed: " : "");
  return true;
}

std::optional<std::size_t> TlsStream::read(std::span<const iovec> parts) {
  std::size_t total = 0;
  for (const iovec& part : parts) {
    for (std::size_t filled = 0; filled < part.iov_len;) {
      std::size_t bytes = 0;
      const int result = SSL_read_ex(session_.get(), static_cast<char*>(part.iov_base) + filled,
                                     part.iov_len - filled, &bytes);
      // If some bytes were read, return them. The next read reports the end of the stream again.
      if (result != 1) {
        return is_still_open(result) || total != 0 ? std::optional(total) : std::nullopt;
      }
      filled += bytes;
      total += bytes;
    }
  }
  return total;
}

}  // namespace huddle::daemon

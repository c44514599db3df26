#pragma once

#include <memory>
#include <vector>

#include "daemon/keys/cluster_key.h"
#include "daemon/net/tcp/tcp.h"

struct bio_st;
struct ssl_ctx_st;
struct ssl_st;

namespace huddle::daemon {

/// TLS 1.3 with the cluster's pre-shared key and an ephemeral key exchange, and nothing else.
class TlsContext {
 public:
  explicit TlsContext(const ClusterKey& key);
  TlsContext(const TlsContext&) = delete;

 private:
  friend class TlsStream;
  struct Callbacks;

  const ClusterKey::Bytes key_;
  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
};

/// Encrypts into a buffer of its own. After a short write to a socket, OpenSSL would ask for the
/// same plaintext again, but by then its frame may have been withdrawn.
class TlsStream final : public TcpStream {
 public:
  TlsStream(Descriptor socket, const TlsContext& context, bool dialled);

  bool establish() override;
  bool flush() override;

  std::size_t write(std::span<const iovec> parts) override;
  std::optional<std::size_t> read(std::span<const iovec> parts) override;

 private:
  void encrypt(const void* bytes, std::size_t size);
  /// Interprets the result of a read that returned no bytes: false at the end of the stream. Throws
  /// on a failure.
  bool is_still_open(int result) const;

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
  /// Owned by `session_`.
  bio_st* ciphertext_ = nullptr;
  std::size_t flushed_ = 0;
  /// Collects small parts into one record, since each record costs 22 bytes and a cipher set-up.
  std::vector<char> gathered_;
};

}  // namespace huddle::daemon

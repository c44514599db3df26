#pragma once

#include <memory>
#include <string_view>

#include "shm/messages/roster.h"

struct evp_pkey_st;

namespace huddle::daemon {

/// Proves to a node that a link or a control message comes from the node that it claims to. The id
/// alone proves nothing, because any user who has had a rank on a node knows that node's id.
using NodeCredential = shm::Ed25519Signature;

/// A node's Ed25519 and X25519 key pairs, which are made at its start and never leave it.
class Identity {
 public:
  Identity();

  const Token& id() const { return id_; }
  const shm::PublicKey& key() const { return key_; }
  const shm::PublicKey& exchange_key() const { return exchange_key_; }

  /// The Diffie-Hellman secret that only this node and the owner of `theirs` can compute.
  Token shared_with(const shm::PublicKey& theirs) const;
  void sign(shm::NodeInfo& info) const;
  /// This node's credential for `node`. Send it only to the addresses in that node's own NodeInfo.
  NodeCredential credential_for(const Token& node) const;

 private:
  shm::Ed25519Signature sign(std::string_view message) const;

  std::shared_ptr<evp_pkey_st> pair_;
  shm::PublicKey key_{};
  Token id_;
  std::shared_ptr<evp_pkey_st> exchange_pair_;
  shm::PublicKey exchange_key_{};
};

/// Whether `info` was signed by the node that it names, and has not been altered since.
bool is_genuine(const shm::NodeInfo& info);
bool is_genuine(const NodeCredential& credential, const shm::PublicKey& from, const Token& to);

}  // namespace huddle::daemon

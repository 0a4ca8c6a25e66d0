// TLS 1.3 between holders of the cluster's key. The key is the only credential, and each connection adds a fresh
// Diffie-Hellman exchange, so that a key which leaks later does not open recorded traffic.
#pragma once

#include <memory>

#include "cluster/network/key.h"
#include "cluster/stream.h"

namespace yoke {

enum class TlsRole : uint8_t { head, node };

// Does the handshake. Throws an Error that says what is wrong with the other end.
std::unique_ptr<Stream> secure(Descriptor socket, const ClusterKey& key, TlsRole role);

}  // namespace yoke

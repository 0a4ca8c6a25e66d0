// Opens sockets and pipes that no child inherits. A failure gives no descriptor, and leaves its cause in errno.
#pragma once

#include <utility>

#include "base/file.h"

namespace yoke {

// Calls on these two do not wait. The listener must be such a socket too.
Descriptor open_socket(int family, int type);
Descriptor accept_connection(const Descriptor& listener);

// Calls on these wait. A pipe's reading end is the first.
std::pair<Descriptor, Descriptor> open_socket_pair();
std::pair<Descriptor, Descriptor> open_pipe();

// Suits a new TCP socket to megabytes flowing both ways at once.
void prepare_for_bulk(int socket);

}  // namespace yoke

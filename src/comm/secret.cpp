#include "comm/secret.h"

#include <sys/random.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"

namespace yoke {

Secret new_secret() {
  Secret secret{};
  if (getentropy(secret.data(), sizeof secret) != 0) fail("cannot draw random bytes: {}", system_error_text());
  return secret;
}

}  // namespace yoke

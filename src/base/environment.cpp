#include "base/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

namespace yoke {
namespace {

std::filesystem::path own_xdg_folder(const char* variable, const char* in_home) {
  const std::filesystem::path named = setting({variable});
  return (named.is_absolute() ? named : home_folder() / in_home) / "yoke";
}

}  // namespace

std::string setting(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

std::filesystem::path home_folder() {
  if (std::string home = setting({"HOME"}); !home.empty()) return home;
  const passwd* user = ::getpwuid(::getuid());
  return user != nullptr ? user->pw_dir : ".";
}

std::filesystem::path default_cache_folder() { return own_xdg_folder("XDG_CACHE_HOME", ".cache"); }
std::filesystem::path default_config_folder() { return own_xdg_folder("XDG_CONFIG_HOME", ".config"); }

}  // namespace yoke

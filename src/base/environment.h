// What the environment's variables say.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string>

namespace yoke {

// The value of the first of these variables that is set and not empty, or else "".
std::string setting(std::initializer_list<const char*> names);

// $HOME, or else the user's in the password file, or else the current folder.
std::filesystem::path home_folder();
// yoke's own, under $XDG_CACHE_HOME or ~/.cache, and under $XDG_CONFIG_HOME or ~/.config. As that standard asks, a
// relative path in the variable is ignored.
std::filesystem::path default_cache_folder();
std::filesystem::path default_config_folder();

}  // namespace yoke

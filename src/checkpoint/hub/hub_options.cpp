
#include <algorithm>
#include <cctype>

#include "base/ascii.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/numbers.h"
#include "checkpoint/hub/hub.h"

// Nothing here throws: the options are also read for a local folder, which a bad hub setting must not stop.
namespace yoke {
namespace {

namespace fs = std::filesystem;

// Expands a leading ~ and each $NAME or ${NAME} that is set. Service files and containers pass these on as written.
std::string expanded(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, home_folder().string());
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at + 1)) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0, begin = at + 1 + braces;
    size_t end = begin;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const std::string value = setting({path.substr(begin, end - begin).c_str()});
    if (value.empty() || (braces == 1 && path[end] != '}')) continue;
    path.replace(at, end + braces - at, value);
    at += value.size() - 1;
  }
  return path;
}

fs::path path_setting(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = setting(names);
  return value.empty() ? otherwise : fs::path(expanded(value));
}

bool flag_setting(std::initializer_list<const char*> names) {
  const std::string value = lower_case(setting(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

double seconds_setting(const char* name, double otherwise) {
  constexpr double kLongest = 86400;  // Far longer waits overflow the milliseconds that poll() takes.
  const std::string value = setting({name});
  if (value.empty()) return otherwise;
  double seconds = 0;
  const char* end = value.data() + value.size();
  if (read_number(value, seconds).ptr == end && seconds > 0) return std::min(seconds, kLongest);
  log("{} is '{}', not a positive number of seconds; using {}", name, value, otherwise);
  return otherwise;
}

std::string find_token(const fs::path& token_file) {
  if (flag_setting({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token(trim_blanks(setting({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  std::error_code ignored;
  if (!token.empty() || !fs::exists(token_file, ignored)) return token;
  try {
    return std::string(trim_blanks(read_text_file(token_file)));
  } catch (const Error& error) {
    log("Going on without a hub token: {}", error.what());
    return "";
  }
}

}  // namespace

HubOptions HubOptions::from_environment() {
  const fs::path caches = path_setting({"XDG_CACHE_HOME"}, home_folder() / ".cache");
  const fs::path home = path_setting({"HF_HOME"}, caches / "huggingface");
  HubOptions options;
  if (std::string address = setting({"HF_ENDPOINT"}); !address.empty()) options.endpoint = std::move(address);
  options.cache_folder = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  options.token = find_token(path_setting({"HF_TOKEN_PATH"}, home / "token"));
  options.offline = flag_setting({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  options.listing_timeout_s = seconds_setting("HF_HUB_ETAG_TIMEOUT", options.listing_timeout_s);
  options.download_timeout_s = seconds_setting("HF_HUB_DOWNLOAD_TIMEOUT", options.download_timeout_s);
  return options;
}

}  // namespace yoke

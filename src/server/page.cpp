#include "server/page.h"

#include <algorithm>

namespace yoke::server {
namespace {

// Nothing runs or loads but the page's own files, and no script may turn text into markup.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const PageFile* find_page_file(std::string_view path) {
  constexpr std::string_view kFolder = "/page/";
  if (path != "/" && !path.starts_with(kFolder)) return nullptr;
  const auto files = page_files();
  const auto found =
      std::ranges::find(files, path == "/" ? "index.html" : path.substr(kFolder.size()), &PageFile::name);
  return found != files.end() ? &*found : nullptr;
}

std::string type_of(std::string_view name) {
  if (name.ends_with(".svg")) return "image/svg+xml";
  return std::string(name.ends_with(".js")    ? "text/javascript"
                     : name.ends_with(".css") ? "text/css"
                                              : "text/html") +
         "; charset=utf-8";
}

}  // namespace

bool is_of_page(std::string_view path) { return find_page_file(path) != nullptr; }

HttpResponse page_file(std::string_view path) {
  const PageFile& file = *find_page_file(path);
  return {.content_type = type_of(file.name),
          .body = std::string(file.contents),
          .headers = {{"Content-Security-Policy", kContentPolicy},
                      {"Referrer-Policy", "same-origin"},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace yoke::server

// The web page, whose files are those of server/page/, built into the program. It holds no secret, so it needs no key.
#pragma once

#include <span>
#include <string_view>

#include "server/http.h"

namespace yoke::server {

struct PageFile {
  std::string_view name, contents;
};

// Written by cmake/embed.cmake.
std::span<const PageFile> page_files();

bool is_of_page(std::string_view path);
// `path` is of the page.
HttpResponse page_file(std::string_view path);

}  // namespace yoke::server

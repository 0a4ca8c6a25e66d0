#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "checkpoint/hub/http.h"
#include "checkpoint/hub/hub.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/names.h"

namespace yoke::hub {

// One model on a hub. Turns the hub's refusals into errors that say what to do.
class RemoteRepository {
 public:
  RemoteRepository(ModelId id, HubOptions options);

  // The commit that the revision names now. Makes no request if the revision is a commit.
  std::string find_commit(int attempts) const;
  Listing list_files(std::string_view commit, int attempts) const;

  // Asks once for a file from `offset` on. `receive` sees the status 200, or also 206 or 416 if `offset` is not 0.
  void get_file(std::string_view commit, std::string_view path, uint64_t offset,
                const std::function<void(const Response&)>& receive) const;

 private:
  struct Page;

  Url address(std::string_view target) const;
  Page get_page(const Url& url, int attempts) const;
  [[noreturn]] void fail_refused(const Response& response, std::string_view file) const;
  [[noreturn]] void fail_gated() const;

  ModelId id_;
  HubOptions options_;
  Url endpoint_;  // Its target is the prefix of every path, and may be empty.
};

}  // namespace yoke::hub

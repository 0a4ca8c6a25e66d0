#include "checkpoint/hub/remote_repository.h"

#include <array>
#include <optional>
#include <utility>

#include "base/byte_size.h"
#include "base/json.h"

namespace yoke::hub {
namespace {

constexpr size_t kMaxPageBytes = 32'000'000;
constexpr int kMaxPages = 200;  // The hub puts 1,000 files on each.

Url parse_endpoint(const std::string& text) {
  std::optional<Url> url = parse_url(text);
  if (url && !url->credentials.empty()) fail("HF_ENDPOINT holds a user name, which is not supported; use HF_TOKEN");
  if (!url) fail("HF_ENDPOINT is '{}'; expected an address such as https://huggingface.co", text);
  while (url->target.ends_with('/')) url->target.pop_back();
  return *url;
}

std::string read_body(const Response& response) {
  std::string body;
  std::array<char, 16384> buffer{};
  while (const size_t count = response.read(buffer)) {
    body.append(buffer.data(), count);
    if (body.size() > kMaxPageBytes) {
      fail("{} sent a listing past the limit of {}", response.url.origin(), format_byte_size(kMaxPageBytes));
    }
  }
  return body;
}

// From a header such as: <https://host/tree/main?cursor=abc>; rel="next"
std::optional<Url> next_page(const Response& response) {
  const std::string links = response.header("Link");
  const size_t relation = std::min(links.find("rel=\"next\""), links.find("rel=next"));
  if (relation == std::string::npos) return std::nullopt;
  const size_t open = links.rfind('<', relation), close = links.find('>', open);
  std::optional<Url> next;
  // The header comes decoded, and a cursor's plus sign would be read as a space.
  if (close < relation)
    next = response.url.resolve(percent_encode(links.substr(open + 1, close - open - 1), "/?:&=[]"));
  if (!next) fail("{} sent a listing with a malformed link to its next page", response.url.origin());
  return next;
}

}  // namespace

struct RemoteRepository::Page {
  std::string body;
  std::optional<Url> next;
};

RemoteRepository::RemoteRepository(ModelId id, HubOptions options)
    : id_(std::move(id)), options_(std::move(options)), endpoint_(parse_endpoint(options_.endpoint)) {}

std::string RemoteRepository::find_commit(int attempts) const {
  if (is_sha1(id_.revision)) return id_.revision;
  const Url url = address(fmt::format("/api/models/{}/revision/{}", id_.repository, percent_encode(id_.revision)));
  const std::string body = get_page(url, attempts).body;
  // A network's sign-in page answers every request with success.
  const bool is_object = body.find('{') == body.find_first_not_of(" \t\r\n") && !body.empty();
  const SortedJson model = is_object ? parse_sorted_json(body, "the answer of " + url.origin()) : SortedJson();
  const auto commit = model.find("sha");
  if (commit == model.end() || !commit->is_string() || !is_sha1(commit->get<std::string>())) {
    fail("{} named no valid commit of {}, so it does not seem to be a model hub; check HF_ENDPOINT and any proxy",
         url.origin(), id_.repository);
  }
  return commit->get<std::string>();
}

Listing RemoteRepository::list_files(std::string_view commit, int attempts) const {
  const std::string source = fmt::format("the listing of {} on {}", id_.repository, endpoint_.origin());
  Listing listing;
  Url url = address(fmt::format("/api/models/{}/tree/{}?recursive=true", id_.repository, commit));
  for (int pages = 0; pages < kMaxPages; ++pages) {
    const Page page = get_page(url, attempts);
    if (!add_listing_page(page.body, source, listing)) fail_gated();
    if (!page.next) return listing;
    // Mirrors pass on the link of the hub behind them, which the user may not reach and which must not get the token.
    url.target = url.target.substr(0, url.target.find('?')) +
                 page.next->target.substr(std::min(page.next->target.find('?'), page.next->target.size()));
  }
  fail("{} runs past the limit of {} pages", source, kMaxPages);
}

void RemoteRepository::get_file(std::string_view commit, std::string_view path, uint64_t offset,
                                const std::function<void(const Response&)>& receive) const {
  const Url url = address(fmt::format("/{}/resolve/{}/{}", id_.repository, commit, percent_encode(path, "/")));
  http_get({url, options_.token, offset, options_.download_timeout_s}, [&](const Response& response) {
    const bool answers_range = offset > 0 && (response.status == 206 || response.status == 416);
    if (response.status != 200 && !answers_range) fail_refused(response, path);
    receive(response);
  });
}

Url RemoteRepository::address(std::string_view target) const {
  Url url = endpoint_;
  url.target += target;
  return url;
}

RemoteRepository::Page RemoteRepository::get_page(const Url& url, int attempts) const {
  for (int attempt = 1;; ++attempt) {
    try {
      Page page;
      http_get({url, options_.token, 0, options_.listing_timeout_s}, [&](const Response& response) {
        if (response.status != 200) fail_refused(response, "");
        page = {read_body(response), next_page(response)};
      });
      return page;
    } catch (const NetworkError&) {
      if (attempt >= attempts) throw;
      pause_after_failures(attempt);
    }
  }
}

// `file` is empty when the request was for the repository itself.
void RemoteRepository::fail_refused(const Response& response, std::string_view file) const {
  const std::string code = response.header("X-Error-Code"), message = response.header("X-Error-Message");
  const std::string hub = endpoint_.origin();
  const std::string& model = id_.repository;
  const int status = response.status;
  const std::string answer = fmt::format("HTTP {}{}", status, message.empty() ? "" : fmt::format(", {:?}", message));

  if (code == "GatedRepo") fail_gated();
  if (code == "RevisionNotFound") fail("{} has no branch, tag or commit '{}' on {}", model, id_.revision, hub);
  if (status == 407) fail("the proxy wants a password ({}); write it as http://user:password@host:port", answer);
  if (!file.empty() && (status == 404 || response.url.origin() != hub)) {
    fail("{} lists {} in {}, but {} does not serve it ({}); try again later", hub, file, model, response.url.origin(),
         answer);
  }
  if (status == 401 && !options_.token.empty() && code != "RepoNotFound") {
    fail("{} does not accept your token ({}); replace it in HF_TOKEN or with `hf auth login`", hub, answer);
  }
  // To a stranger, the hub gives the same answer for a private model as for none.
  if (status == 401 || status == 404) {
    fail("'{}' is neither a local folder nor a model that {} shows you; check the spelling, and if it is private, {}",
         model, hub, options_.token.empty() ? "set HF_TOKEN" : "that your token may read it");
  }
  if (status == 403) {
    fail("{} denies access to {} ({}); set HF_TOKEN to a token that may read it", hub, model, answer);
  }
  fail("{} answered a request for {} with {}; check HF_ENDPOINT", response.url.origin(), model, answer);
}

void RemoteRepository::fail_gated() const {
  fail("{} is gated: accept its terms at {}{}/{}, {}", id_.repository, endpoint_.origin(), endpoint_.target,
       id_.repository,
       options_.token.empty() ? "then set HF_TOKEN to a token of that account" : "with the account of your token");
}

}  // namespace yoke::hub

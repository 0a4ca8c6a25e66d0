// The hub client's parsers. Downloads are tested end to end, against a mock hub and huggingface_hub.
#include <gtest/gtest.h>

#include <cstdlib>

#include "base/error.h"
#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/names.h"
#include "checkpoint/hub/url.h"

namespace yoke::hub {
namespace {

std::string shown(const std::optional<Url>& url) { return url ? url->origin() + url->target : "none"; }

TEST(Url, Parses) {
  EXPECT_EQ(shown(parse_url("HTTPS://Hub.Test:443")), "https://hub.test/");
  EXPECT_EQ(shown(parse_url("http://hub.test:443?a=%2f+b#c")), "http://hub.test:443/?a=%2f+b");
  EXPECT_EQ(shown(parse_url("http://[::1]:8080/a b\r\n")), "http://[::1]:8080/a%20b%0D%0A");
  EXPECT_EQ(shown(parse_url("https://hub.test@other.test/@x")), "https://other.test/@x");
  EXPECT_EQ(parse_url("http://me:p%40ss%4@proxy.test")->credentials, "me:p@ss%4");
  for (const char* text : {"", "hub.test", "http", "ftp://a", "http://", "http://:80", "http://a:", "http://a:0",
                           "http://a:65536", "http://a:8x", "http://a b", "http://[::1", "http://::1"}) {
    EXPECT_EQ(shown(parse_url(text)), "none") << text;
  }
}

TEST(Url, Resolves) {
  const Url base = *parse_url("https://hub.test/a/b?q=/1");
  EXPECT_EQ(shown(base.resolve("http://other.test/c")), "http://other.test/c");
  EXPECT_EQ(shown(base.resolve("//other.test/c")), "https://other.test/c");
  EXPECT_EQ(shown(base.resolve("/c?to=http://d")), "https://hub.test/c?to=http://d");
  EXPECT_EQ(shown(base.resolve("c")), "https://hub.test/a/c");
  EXPECT_EQ(shown(base.resolve("@other.test")), "https://hub.test/a/@other.test");
  EXPECT_EQ(shown(base.resolve("?r")), "https://hub.test/a/b?r");
  EXPECT_EQ(shown(base.resolve("")), "none");
  EXPECT_EQ(shown(base.resolve("data:,x")), "none");
}

TEST(Url, ChoosesAProxy) {
  const auto proxy = [](const char* address, const char* exempt) {
    ::setenv("https_proxy", address, 1);
    ::setenv("no_proxy", exempt, 1);
    return shown(proxy_for(*parse_url("https://cdn.hub.test")));
  };
  for (const char* exempt : {"*", "hub.test", ".hub.test", "*.hub.test", "a,, CDN.hub.test ", "hub.test:443"}) {
    EXPECT_EQ(proxy("proxy.test:3128", exempt), "none") << exempt;
  }
  for (const char* exempt : {",", "ub.test", "cdn.hub", "x.cdn.hub.test", "hub.test:80"}) {
    EXPECT_EQ(proxy("proxy.test:3128", exempt), "http://proxy.test:3128/") << exempt;
  }
  EXPECT_THROW(proxy("socks5://proxy.test", ","), Error);
}

TEST(Names, ModelIds) {
  EXPECT_EQ(parse_model_id("Org_1/Name-0.6B")->repository, "Org_1/Name-0.6B");
  EXPECT_EQ(parse_model_id("a/b")->revision, "main");
  EXPECT_EQ(parse_model_id("a/b@refs/pr/1")->revision, "refs/pr/1");
  for (const char* text :
       {"", "a", "a/", "/a", "./a", "../a", "a/b/c", "a--b/c", "a/b..c", "a/b-", "a/é", "a/b@", "a/b@.."}) {
    EXPECT_FALSE(parse_model_id(text)) << text;
  }
}

TEST(Names, PathsStayInside) {
  for (const char* path : {"a", "a b/é.safetensors", ".hidden", "a..b", "..."}) EXPECT_TRUE(stays_inside(path)) << path;
  for (const char* path : {"", ".", "..", "/a", "a/", "a//b", "a/../b", "a/..", "..\\a", "a\nb"}) {
    EXPECT_FALSE(stays_inside(path)) << path;
  }
}

TEST(Listing, SurvivesTheCache) {
  const std::string sha1(40, 'a'), sha256(64, 'b'), xet(64, 'c');
  Listing listing;
  ASSERT_TRUE(add_listing_page(fmt::format(R"([{{"type": "directory", "path": "d"}}, 7,
      {{"type": "file", "path": "small", "size": 0, "oid": "{0}"}},
      {{"type": "file", "path": "d/large", "size": 5000000000, "oid": "{0}", "lfs": {{"oid": "{1}"}}, "xetHash": "{2}"}}])",
                                           sha1, sha256, xet),
                               "page", listing));
  EXPECT_EQ(listing, (Listing{{"small", {0, sha1}}, {"d/large", {5'000'000'000, sha1, sha256, xet}}}));
  EXPECT_EQ(parse_cached_listing(format_cached_listing(listing), "cache"), listing);
}

TEST(Listing, RefusesOtherShapes) {
  Listing listing;
  EXPECT_THROW(add_listing_page("{}", "page", listing), Error);
  for (const char* json :
       {"[]", "3", R"({"format_version": 2, "files": {}})", R"({"format_version": 1, "files": {"a": 1}})"}) {
    EXPECT_THROW(parse_cached_listing(json, "cache"), Error) << json;
  }
}

}  // namespace
}  // namespace yoke::hub

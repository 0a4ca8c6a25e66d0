#include "server/dialects/wording.h"

#include <openssl/evp.h>

#include <random>

#include "base/json.h"
#include "base/utf8.h"

namespace yoke::server {
namespace {

constexpr std::string_view kPackedPrefix = "yoke.v1.";  // And then Base64.

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

Json odds_entry(const TokenOdds& odds) {
  return {{"id", odds.id},
          {"token", token_spelling(odds.bytes)},
          {"logprob", odds.logprob},
          {"bytes", std::vector<unsigned char>(odds.bytes.begin(), odds.bytes.end())}};
}

}  // namespace

std::string new_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}{:08x}", prefix, device(), device(), device(), device());
}

std::string data_event(const Json& data) { return "data: " + dump_json(data) + "\n\n"; }

std::string typed_event(const Json& data) {
  return "event: " + data["type"].get<std::string>() + "\n" + data_event(data);
}

std::string token_spelling(const std::string& bytes) {
  if (find_invalid_utf8(bytes) == std::string_view::npos) return bytes;
  std::string spelling = "bytes:";
  for (const char byte : bytes) spelling += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return spelling;
}

Json logprobs_list(const std::vector<SampledToken>& tokens) {
  Json list = Json::array();
  for (const SampledToken& token : tokens) {
    list.push_back(odds_entry(token.chosen));
    Json& best = list.back()["top_logprobs"] = Json::array();
    for (const TokenOdds& odds : token.best) best.push_back(odds_entry(odds));
  }
  return list;
}

std::string pack_reasoning(std::string_view text) {
  std::string coded((text.size() + 2) / 3 * 4 + 1, '\0');
  coded.resize(
      EVP_EncodeBlock(reinterpret_cast<unsigned char*>(coded.data()), bytes_of(text), static_cast<int>(text.size())));
  return std::string(kPackedPrefix) + coded;
}

std::optional<std::string> unpack_reasoning(std::string_view packed) {
  if (!packed.starts_with(kPackedPrefix)) return std::nullopt;
  packed.remove_prefix(kPackedPrefix.size());
  std::string text(packed.size(), '\0');
  const int padded =
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(text.data()), bytes_of(packed), static_cast<int>(packed.size()));
  const int padding = packed.ends_with("==") ? 2 : packed.ends_with('=') ? 1 : 0;
  if (padded < padding) return std::nullopt;
  text.resize(padded - padding);
  return find_invalid_utf8(text) == std::string_view::npos ? std::optional(text) : std::nullopt;
}

}  // namespace yoke::server

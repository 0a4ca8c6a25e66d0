#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/ascii.h"
#include "base/byte_size.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "server/model_defaults.h"
#include "server/server.h"

namespace yoke::cli {
namespace {

constexpr size_t kLargest = std::numeric_limits<TokenId>::max();
constexpr const char* kKeyVariable = "YOKE_API_KEY";

Seconds parse_seconds(const std::string& text, double least) {
  constexpr double kDay = 86400;
  const double seconds = parse_number(text);
  if (!(seconds >= least && seconds <= kDay))
    fail<UsageError>("found '{}'; expected {} to {} seconds", text, least, kDay);
  return Seconds(seconds);
}

// An unset shell variable must not leave the server open.
std::string checked_key(const std::string& key) {
  if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
    fail<UsageError>("the API key is {}; expected printable ASCII without spaces",
                     key.empty() ? "empty" : "not plain text");
  }
  return key;
}

void append_items(const std::string& list, std::vector<std::string>& items) {
  for (std::string item : split(list, ',')) {
    std::erase(item, ' ');
    if (item.ends_with('/')) item.pop_back();
    items.push_back(std::move(item));
  }
}

void add_http_flags(Flags& flags, server::ServerOptions& options) {
  server::Access& access = options.access;
  flags.section("HTTP");
  flags.add_text("--host", "H", options.host, "The address to listen on (default 127.0.0.1: this machine only)");
  flags.add("--port", "P", "Default 8080; 0 takes a free one",
            [&options](const std::string& v) { options.port = static_cast<int>(parse_count(v, 0, UINT16_MAX)); });
  flags.add("--api-key", "K", fmt::format("Clients must send this key (default: ${}, or none)", kKeyVariable),
            [&access](const std::string& v) { access.api_key = checked_key(v); });
  flags.add("--allowed-origins", "O,...", "Web pages that may call the server, like http://localhost:3000, or *",
            [&access](const std::string& v) { append_items(v, access.origins); });
  flags.add("--allowed-hosts", "H,...", "More names that the server may be reached by, or *",
            [&access](const std::string& v) { append_items(v, access.hosts); });
  flags.add("--keep-alive", "S", "The longest silence in a response, in seconds (default 1)",
            [&options](const std::string& v) { options.keep_alive = parse_seconds(v, 0.05); });
  flags.add("--drain-timeout", "S", "How long running requests may take after SIGTERM (default 30)",
            [&options](const std::string& v) { options.drain_patience = parse_seconds(v, 0); });
  flags.add("--log-level", "L", "INFO (the default) or DEBUG; WARNING, ERROR and CRITICAL silence the log",
            [](const std::string& v) {
              const std::string level = lower_case(v);
              const bool is_quiet = level == "warning" || level == "error" || level == "critical";
              if (!is_quiet && level != "info" && level != "debug") {
                fail<UsageError>("found '{}'; expected DEBUG, INFO, WARNING, ERROR or CRITICAL", v);
              }
              set_quiet(is_quiet);
            });
}

// What requests get unless they say otherwise. The flags are laid over the model's own recommendations.
class ReplyFlags {
 public:
  ReplyFlags(Flags& flags, server::ServerOptions& options) {
    flags.section("Replies");
    flags.add_text("--served-model-name", "NAME", name_, "The model's name in replies and in /v1/models");
    flags.add_text("--chat-template", "FILE", template_file_, "A Jinja template to use instead of the model's");
    flags.add("--chat-template-args,--chat-template-config", "JSON", "Variables for the template",
              [&options](const std::string& v) {
                if (!Json::parse(v, nullptr, false).is_object()) {
                  fail<UsageError>(R"(found '{}'; expected a JSON object such as {{"enable_thinking": false}})", v);
                }
                options.template_arguments = v;
              });
    flags.add_count("--max-tokens", max_tokens_, 1, kLargest, "For requests without a limit (default: the context)");
    add_setting(flags, "--temp,--temperature", temperature_);
    add_setting(flags, "--top-p", top_p_);
    add_setting(flags, "--min-p", min_p_);
    flags.add("--top-k", "N", kSettingHelp, [this](const std::string& v) { top_k_ = parse_count(v, 0, kLargest); });
  }

  ModelText load_text(const ModelSource& source) const { return ModelText(source, read_template_file(template_file_)); }

  server::Defaults over(server::Defaults defaults) const {
    if (!name_.empty()) defaults.model_name = name_;
    if (max_tokens_ != 0) defaults.max_tokens = max_tokens_;
    Sampling& sampling = defaults.sampling;
    sampling.temperature = temperature_.value_or(sampling.temperature);
    sampling.top_p = top_p_.value_or(sampling.top_p);
    sampling.min_p = min_p_.value_or(sampling.min_p);
    sampling.top_k = top_k_.value_or(sampling.top_k);
    Request{.prompt = {0}, .sampling = sampling}.check(1);
    return defaults;
  }

 private:
  static constexpr const char* kSettingHelp = "For requests without one (default: the model's generation_config.json)";

  static void add_setting(Flags& flags, const std::string& names, std::optional<float>& target) {
    flags.add(names, "X", kSettingHelp, [&target](const std::string& v) { target = parse_number(v); });
  }

  std::string name_, template_file_;
  size_t max_tokens_ = 0;
  std::optional<float> temperature_, top_p_, min_p_;
  std::optional<uint32_t> top_k_;
};

struct CapacityFlags {
  size_t max_context = 0, sequences = serving_workload().sequences;
  ServiceOptions service;

  explicit CapacityFlags(Flags& flags) {
    flags.section("Capacity");
    flags.add_count("--max-context", max_context, 1, kLargest,
                    "Tokens in one conversation (default: the model's, or what fits in memory)");
    flags.add_count("--decode-concurrency", sequences, 1, 256,
                    fmt::format("Requests that run at once (default {})", sequences));
    flags.add_count("--max-queue", service.queue_limit, 0, 4096,
                    fmt::format("Requests that may wait; more get 429 (default {})", service.queue_limit));
    flags.add("--cache-dir", "D", "Keep the prefix cache here, so that it survives a restart",
              [this](const std::string& v) { service.cache_folder = v; });
    flags.add("--cache-dir-size", "SIZE", "The most that this folder holds (default 16GiB)",
              [this](const std::string& v) { service.cache_folder_bytes = parse_byte_size(v); });
    flags.add("--prompt-concurrency,--prompt-cache-size,--prompt-cache-bytes", "X",
              "Accepted for MLX scripts; the cache uses the memory that is left, which --memory limits",
              [](const std::string& /*value*/) {});
  }
};

}  // namespace

void run_serve(const Arguments& arguments) {
  Flags flags("serve", "Serves a model over OpenAI's and Anthropic's HTTP APIs.");
  server::ServerOptions options;
  add_http_flags(flags, options);
  ModelFlags model(flags);
  ClusterFlags cluster(flags);
  CapacityFlags capacity(flags);
  ReplyFlags replies(flags, options);
  flags.examples(
      "  yoke serve --nodes 2\n"
      "  yoke serve --model ./my-model --host 0.0.0.0 --api-key \"$KEY\" --cache-dir ~/.cache/yoke/prompts");
  if (!flags.parse(arguments)) return;
  if (const char* key = std::getenv(kKeyVariable); key != nullptr && options.access.api_key.empty()) {
    options.access.api_key = checked_key(key);
  }

  const ModelSource source = model.locate();
  ModelText text = replies.load_text(source);
  options.defaults = replies.over(server::model_defaults(source, text));
  options.connection_limit += capacity.service.queue_limit;
  Deployment deployment = cluster.plan(source, serving_workload(capacity.max_context, capacity.sequences));
  server::Server server(std::move(options), std::move(text), deployment);
  server.run(start_service(start_engine(std::move(deployment)), capacity.service),
             [](const std::string& url) { print(url + "\n"); });
}

}  // namespace yoke::cli

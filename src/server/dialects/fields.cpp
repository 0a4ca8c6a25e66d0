#include "server/dialects/fields.h"

#include <charconv>
#include <cmath>
#include <random>

#include "server/dialects/dialects.h"
#include "server/parsing_cost.h"
#include "text/chat/request_check.h"

namespace yoke::server {
namespace {

constexpr size_t kLargest = std::numeric_limits<int32_t>::max();
constexpr size_t kMostStopStrings = 64, kMostStopBytes = 4096;

// The arguments of calls are JSON inside strings. Nothing is known yet about the shape of `chat`.
void add_arguments(const Json& chat, ParsingCost& cost) {
  const Json* messages = find_field(chat, "messages");
  if (messages == nullptr) return;
  for (const Json& message : *messages) {
    const Json* calls = find_field(message, "tool_calls");
    if (calls == nullptr) continue;
    for (const Json& call : *calls) {
      const Json* function = find_field(call, "function");
      const Json* arguments = find_field(function != nullptr ? *function : call, "arguments");
      if (arguments != nullptr && arguments->is_string()) cost.add(arguments->get_ref<const std::string&>());
    }
  }
}

void read_number(const Field& field, float& target) {
  if (field.value == nullptr) return;
  if (!field.value->is_number()) field.refuse("a number");
  constexpr double kHuge = 1e30;  // Within a float's range. The engine checks each setting's own.
  target = static_cast<float>(std::clamp(field.value->get<double>(), -kHuge, kHuge));
}

void read_bias(const Field& biases, Sampling& sampling) {
  biases.allow(Type::object);
  if (biases.value == nullptr) return;
  for (const auto& [key, value] : biases.value->items()) {
    auto& [token, bias] = sampling.logit_bias.emplace_back();
    const auto [end, fault] = std::from_chars(key.data(), key.data() + key.size(), token);
    if (fault != std::errc() || end != key.data() + key.size()) {
      fail<UsageError>("logit_bias has the key '{:.40}', expected a token's id", key);
    }
    read_number({&value, "logit_bias." + key}, bias);
  }
}

uint64_t read_seed(const Field& seed) {
  if (seed.value == nullptr) {
    std::random_device device;
    return uint64_t{device()} << 32 | device();
  }
  if (!seed.value->is_number_integer()) seed.refuse("a whole number");
  return seed.value->get<uint64_t>();
}

Sampling read_sampling(const Field& body, Sampling sampling) {
  read_number(body.member("temperature"), sampling.temperature);
  read_number(body.member("top_p"), sampling.top_p);
  read_number(body.member("min_p"), sampling.min_p);
  read_number(body.member("presence_penalty"), sampling.presence_penalty);
  read_number(body.member("frequency_penalty"), sampling.frequency_penalty);
  read_number(body.member("repetition_penalty"), sampling.repetition_penalty);
  if (sampling.repetition_penalty == 0) sampling.repetition_penalty = 1;  // mlx_lm.server's way to turn it off.
  const Field top_k = body.member("top_k");
  const bool keeps_all = top_k.value != nullptr && *top_k.value == -1;  // vLLM's.
  sampling.top_k = keeps_all ? 0 : count_of(top_k, 0, kLargest).value_or(sampling.top_k);
  read_bias(body.member("logit_bias"), sampling);
  sampling.seed = read_seed(body.member("seed"));
  return sampling;
}

std::vector<std::string> read_stop_strings(const Field& stop) {
  std::vector<std::string> strings;
  for (const Field& item : stop.is(Type::string) ? std::vector{stop} : items_of(stop)) {
    strings.push_back(item.text());
    if (strings.size() > kMostStopStrings || strings.back().size() > kMostStopBytes) {
      fail<UsageError>("{} is past the limit of {} strings of {} bytes", stop.path, kMostStopStrings, kMostStopBytes);
    }
  }
  return strings;
}

}  // namespace

Translation translate(Dialect dialect, std::string_view text, const Defaults& defaults) {
  ParsingCost cost;
  cost.add(text);
  Json body = parse_json(text, "the request's body");
  Field{&body}.require(Type::object);
  Translation translation = dialect(body, defaults);
  if (translation.request.chat) add_arguments(*translation.request.chat, cost);
  return translation;
}

Field inside(const Field& object, const char* key) {
  object.allow(Type::object);
  return object.value != nullptr ? object.member(key) : Field{nullptr, object.path + "." + key};
}

std::vector<Field> items_of(const Field& array) {
  array.allow(Type::array);
  std::vector<Field> items;
  items.reserve(array.size());
  for (size_t i = 0; i < array.size(); ++i) items.push_back(array.item(i));
  return items;
}

std::string text_of(const Field& field) { return field.value != nullptr ? field.text() : ""; }

bool is_empty(const Field& field) { return field.is(Type::string) ? field.text().empty() : field.size() == 0; }

bool is_set(const Field& flag) {
  flag.allow(Type::boolean);
  return flag.value != nullptr && flag.value->get<bool>();
}

std::optional<size_t> count_of(const Field& field, size_t least, size_t most) {
  if (field.value == nullptr) return std::nullopt;
  if (!field.value->is_number()) field.refuse("a whole number");
  const auto number = field.value->get<double>();
  if (number != std::floor(number) || number < static_cast<double>(least) || number > static_cast<double>(most)) {
    fail<UsageError>("{} is {}, expected a whole number from {} to {}", field.path, number, least, most);
  }
  return static_cast<size_t>(number);
}

void copy_members(const Field& from, Json& to, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (const Json* value = inside(from, key).value) to[key] = *value;
  }
}

Json function_tool(Json function) { return {{"type", "function"}, {"function", std::move(function)}}; }

Json assistant_call(const std::string& id, const std::string& name, Json arguments) {
  Json call = function_tool({{"name", name}, {"arguments", std::move(arguments)}});
  call["id"] = id;
  return {{"role", "assistant"}, {"tool_calls", Json::array({std::move(call)})}};
}

void skip_tool(const std::string& type, ApiRequest& request) {
  constexpr size_t kMostLogged = 8;
  if (request.skipped_tools.size() < kMostLogged) request.skipped_tools.push_back(type);
}

void refuse_members(const Field& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const Field field = inside(object, key);
    if (is_empty(field) || *field.value == false || *field.value == 0) continue;
    fail<UsageError>("{} is not supported; leave it out", field.path);
  }
}

void refuse_type(const Field& part, std::string_view advice) {
  fail<UsageError>("{} has the type '{:.80}', which is not supported: {}", part.path, part.member("type").text(),
                   advice);
}

ApiRequest read_settings(const Field& body, const Field& length, const Field& stop, const Defaults& defaults) {
  // Other servers' extensions, which would change the reply and so must not be ignored.
  refuse_members(body, {"adapters", "draft_model", "role_mapping", "xtc_probability", "min_tokens", "grammar",
                        "json_schema", "guided_json", "guided_regex", "guided_choice", "structured_outputs"});
  ApiRequest request{.stop_strings = read_stop_strings(stop), .streams = is_set(body.member("stream"))};
  Request& settings = request.settings;
  settings.max_tokens = count_of(length, 0, kLargest).value_or(defaults.max_tokens.value_or(kLargest));
  settings.sampling = read_sampling(body, defaults.sampling);
  for (const char* key : {"repetition_context_size", "presence_context_size", "frequency_context_size"}) {
    settings.penalty_context = std::max(settings.penalty_context, count_of(body.member(key), 0, kLargest).value_or(0));
  }
  if (!is_set(body.member("ignore_eos"))) settings.stop_tokens = defaults.stop_tokens;
  const Field caches = body.member("cache_prompt");
  settings.reuse_cache = caches.value == nullptr || is_set(caches);
  return request;
}

}  // namespace yoke::server

#include "text/chat/request_variables.h"

#include <algorithm>
#include <string>

#include "base/json.h"
#include "base/utf8.h"
#include "text/chat/request_check.h"
#include "text/jinja/printing.h"

namespace yoke {
namespace {

using jinja::Dict;
using jinja::Kind;
using jinja::Value;

// Templates may build a special token from these, as in '<|' + message.role + '|>'.
constexpr std::array<std::string_view, 8> kStandardRoles = {"system", "developer", "user",    "assistant",
                                                            "tool",   "function",  "ipython", "observation"};

// What a message without content gets.
enum class MissingContent { nothing, empty };

class VariableBuilder {
 public:
  VariableBuilder(jinja::Arena& arena, const Conventions& conventions, MissingContent missing)
      : arena_(arena), conventions_(conventions), missing_(missing) {}

  const Dict& build(const Json& request, const SpecialTokens& tokens) {
    Dict& variables = new_dict();
    for (const auto& [name, spelling] : tokens) variables.set(name, plain(spelling));
    variables.set("tools", Value::none());
    variables.set("documents", Value::none());
    variables.set("add_generation_prompt", Value::boolean(true));
    for (const char* key : {"tools", "reasoning_effort", "add_generation_prompt"}) {
      if (const Json* field = find_field(request, key)) variables.set(key, convert(*field));
    }
    if (const Json* extra = find_field(request, "chat_template_kwargs")) {
      for (auto it = extra->begin(); it != extra->end(); ++it) variables.set(literal(it.key()), convert(*it));
    }
    jinja::ListBuilder messages(arena_);
    for (const Json& entry : request["messages"]) messages.append(message(entry, messages.items().size()));
    variables.set("messages", Value::list(messages.items()));
    return variables;
  }

 private:
  Dict& new_dict() { return arena_.make<Dict>(arena_); }
  Value plain(std::string_view text) { return Value::string(jinja::make_text(arena_, text)); }

  Value literal(std::string_view text) {
    if (const size_t offset = find_invalid_utf8(text); offset != std::string_view::npos) {
      fail<UsageError>("a string in the request is not UTF-8 at byte {}", offset);
    }
    return Value::string(jinja::make_text(arena_, text, true));
  }

  Value convert(const Json& json, size_t depth = 0) {
    if (json.is_string()) return literal(json.get_ref<const std::string&>());
    if (json.is_boolean()) return Value::boolean(json.get<bool>());
    if (json.is_number_unsigned()) return Value::integer(json.get<uint64_t>());
    if (json.is_number_integer()) return Value::integer(json.get<int64_t>());
    if (json.is_number_float()) return Value::real(json.get<double>());
    if (!json.is_structured()) return Value::none();
    jinja::check_value_nesting(depth);
    if (json.is_array()) {
      jinja::ListBuilder items(arena_);
      items.reserve(json.size());
      for (const Json& item : json) items.append(convert(item, depth + 1));
      return Value::list(items.items());
    }
    Dict& dict = new_dict();
    for (auto it = json.begin(); it != json.end(); ++it) dict.set(literal(it.key()), convert(*it, depth + 1));
    return Value::dict(dict);
  }

  // As transformers does, this drops null fields and gives the reasoning the names that templates look for.
  Value message(const Json& json, size_t index) {
    Dict& fields = new_dict();
    const Json* reasoning = nullptr;
    for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
      if (reasoning == nullptr) reasoning = find_field(json, key);
    }
    const Value reasoning_value = reasoning != nullptr ? convert(*reasoning) : Value();
    if (reasoning != nullptr) fields.set("thinking", reasoning_value);
    for (auto it = json.begin(); it != json.end(); ++it) {
      if (!it->is_null()) fields.set(literal(it.key()), convert(*it));
    }
    if (reasoning != nullptr) fields.set("reasoning_content", reasoning_value);

    const auto& role = json["role"].get_ref<const std::string&>();
    if (std::find(kStandardRoles.begin(), kStandardRoles.end(), role) != kStandardRoles.end()) {
      fields.set("role", plain(role));
    }
    const Value* found_calls = fields.find("tool_calls");
    const jinja::Items calls = found_calls != nullptr ? found_calls->items() : jinja::Items();
    for (size_t i = 0; i < calls.size(); ++i) adapt_arguments(calls[i].entries(), index, i);
    const Value* given = fields.find("content");
    if (conventions_.calls_need_null_content && !calls.empty() && (given == nullptr || !given->is_true())) {
      fields.set("content", Value::none());
    } else if (given != nullptr || missing_ == MissingContent::empty) {
      fields.set("content", content(given != nullptr ? *given : plain(""), conventions_.content_for(role)));
    }
    return Value::dict(fields);
  }

  Value content(const Value& given, Conventions::Content wanted) {
    if (given.is(Kind::list) && wanted == Conventions::Content::string) {
      // Nothing goes between the parts, as in the templates that read parts themselves.
      jinja::TextBuilder joined(arena_);
      for (const Value& part : given.items()) {
        if (part.entries().find("type")->as_text().bytes == "text")
          joined.append(part.entries().find("text")->as_text());
      }
      return Value::string(joined.text());
    }
    if (given.is(Kind::string) && wanted == Conventions::Content::parts) {
      Dict& part = new_dict();
      part.set("type", plain("text"));
      part.set("text", given);
      return Value::list({&arena_.make<Value>(Value::dict(part)), 1});
    }
    return given;
  }

  void adapt_arguments(Dict& call, size_t message_index, size_t call_index) {
    const Value* nested = call.find("function");
    Dict& function = nested != nullptr && nested->is(Kind::dict) ? nested->entries() : call;
    const Value* given = function.find("arguments");
    // Clients send a call without arguments as nothing, null or an empty string.
    Value arguments = given != nullptr && given->is_true() ? *given : Value::dict(new_dict());
    if (conventions_.arguments == Conventions::Arguments::string) {
      if (arguments.is(Kind::dict)) arguments = Value::string(to_json(arena_, arguments, jinja::JsonStyle(arena_)));
    } else if (arguments.is(Kind::string)) {
      const std::string place =
          fmt::format("the arguments string of messages[{}].tool_calls[{}]", message_index, call_index);
      arguments = parse_arguments(arguments.as_text().bytes, place);
    }
    function.set("arguments", arguments);
  }

  Value parse_arguments(std::string_view text, std::string_view place) {
    Json parsed;
    try {
      parsed = parse_json(text, place);
    } catch (const Error& error) {
      throw UsageError(error.what());
    }
    if (parsed.is_null()) return Value::dict(new_dict());
    if (!parsed.is_object()) fail<UsageError>("{} holds a JSON {}, expected an object", place, parsed.type_name());
    return convert(parsed);
  }

  jinja::Arena& arena_;
  const Conventions& conventions_;
  MissingContent missing_;
};

}  // namespace

MarkedText render_request(const jinja::Template& program, const Json& request, const SpecialTokens& tokens,
                          const Conventions& conventions, const jinja::Budget& budget) {
  const auto attempt = [&](MissingContent missing) {
    jinja::Arena arena(budget);
    return program.render(arena, VariableBuilder(arena, conventions, missing).build(request, tokens));
  };
  try {
    return attempt(MissingContent::nothing);
  } catch (const jinja::LimitError&) {
    throw;
  } catch (const Error&) {
    const Json& messages = request["messages"];
    const auto has_content = [](const Json& message) { return find_field(message, "content") != nullptr; };
    if (std::all_of(messages.begin(), messages.end(), has_content)) throw;
  }
  // The template fails where transformers would, perhaps only because it takes some content for granted.
  return attempt(MissingContent::empty);
}

}  // namespace yoke

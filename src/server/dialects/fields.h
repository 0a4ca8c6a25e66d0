// What the dialects share in reading a body. Heavy: include from source files only.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "server/api_request.h"
#include "text/chat/request_field.h"

namespace yoke::server {

using Field = RequestField;
using Type = Json::value_t;

// In all of these an absent field counts as empty, and one of the wrong type is a UsageError.
Field inside(const Field& object, const char* key);
std::vector<Field> items_of(const Field& array);
std::string text_of(const Field& field);
bool is_empty(const Field& field);  // Of a string, an array or an object.
bool is_set(const Field& flag);
std::optional<size_t> count_of(const Field& field, size_t least, size_t most);

// Copies the members of `from` that it has.
void copy_members(const Field& from, Json& to, std::initializer_list<const char*> keys);
Json function_tool(Json function);
Json assistant_call(const std::string& id, const std::string& name, Json arguments);
// For a tool that only the API's own servers can run. The model never hears of it, and the log does.
void skip_tool(const std::string& type, ApiRequest& request);

// Refuses each of these members unless it is absent, null, false, zero or empty.
void refuse_members(const Field& object, std::initializer_list<const char*> keys);
[[noreturn]] void refuse_type(const Field& part, std::string_view advice);

// The settings that all APIs spell alike, with those that vLLM and mlx_lm.server add. `length` is the limit on the
// reply, and `stop` a stop string or a list of them.
ApiRequest read_settings(const Field& body, const Field& length, const Field& stop, const Defaults& defaults);

}  // namespace yoke::server

#include "server/call_memory.h"

#include <set>

#include "base/error.h"
#include "base/json.h"

namespace yoke::server {
namespace {

constexpr size_t kBytesPerEntry = 200;  // The id and the containers' own.

bool has_same_value(const std::string& original, const Json& returned) {
  try {
    const std::string text = returned.is_string() ? returned.get<std::string>() : dump_json(returned);
    return text == original || parse_sorted_json(text, "a call") == parse_sorted_json(original, "a call");
  } catch (const Error&) {
    return false;
  }
}

// Null unless `object` is an object with that key.
Json* member(Json* object, const char* key) {
  return object != nullptr && object->is_object() && object->contains(key) ? &(*object)[key] : nullptr;
}

}  // namespace

void CallMemory::remember(const std::string& id, std::string arguments) {
  const std::scoped_lock lock(mutex_);
  const size_t bytes = arguments.size() + kBytesPerEntry;
  if (!arguments_.emplace(id, std::move(arguments)).second) return;
  ids_.push_back(id);
  for (bytes_ += bytes; bytes_ > most_bytes_; ids_.pop_front()) {
    bytes_ -= arguments_.extract(ids_.front()).mapped().size() + kBytesPerEntry;
  }
}

void CallMemory::restore(Json& messages) const {
  std::set<std::string> seen;  // A repeated id would multiply the work.
  for (Json& message : messages) {
    Json* calls = member(&message, "tool_calls");
    if (calls == nullptr) continue;
    for (Json& call : *calls) {
      const Json* id = member(&call, "id");
      Json* arguments = member(member(&call, "function"), "arguments");
      if (id == nullptr || !id->is_string() || arguments == nullptr) continue;
      if (!seen.insert(id->get<std::string>()).second) continue;
      std::unique_lock lock(mutex_);
      const auto found = arguments_.find(id->get_ref<const std::string&>());
      if (found == arguments_.end()) continue;
      std::string original = found->second;
      lock.unlock();
      if (has_same_value(original, *arguments)) *arguments = std::move(original);
    }
  }
}

}  // namespace yoke::server

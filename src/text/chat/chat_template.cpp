#include "text/chat/chat_template.h"

#include <map>

#include "text/chat/request_check.h"
#include "text/chat/request_variables.h"
#include "text/chat/template_files.h"

namespace yoke {
namespace {

// A parsed template and what it can read.
struct Variant {
  jinja::Template program;
  Conventions conventions;
};

Variant compile(const TemplateSource& source, const SpecialTokens& tokens) {
  try {
    const jinja::Template program(source.text);
    return {program, probe_conventions(program, tokens)};
  } catch (const Error& error) {
    fail("cannot read the chat template {}: {}", source.origin, error.what());
  }
}

}  // namespace

struct ChatTemplate::Parts {
  SpecialTokens tokens;
  std::string eos_token;
  std::optional<Variant> usual, with_tools;
  std::string names;  // Of all the checkpoint's templates.
};

ChatTemplate::ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

std::optional<ChatTemplate> ChatTemplate::load(const std::filesystem::path& folder, const std::string& source) {
  std::map<std::string, TemplateSource> sources = {{"default", {source, "that was given"}}};
  if (source.empty() && folder.empty()) return std::nullopt;
  if (source.empty()) sources = find_chat_templates(folder);
  if (sources.empty()) return std::nullopt;

  auto parts = std::make_shared<Parts>();
  if (!folder.empty()) parts->tokens = find_special_tokens(folder);
  if (const auto eos = parts->tokens.find("eos_token"); eos != parts->tokens.end()) parts->eos_token = eos->second;
  for (const auto& [name, text] : sources) {
    if (name == "default") parts->usual = compile(text, parts->tokens);
    if (name == "tool_use") parts->with_tools = compile(text, parts->tokens);
    parts->names += (parts->names.empty() ? "" : ", ") + name;
  }
  return ChatTemplate(std::move(parts));
}

MarkedText ChatTemplate::render(const Json& request) const {
  check_chat_request(request);
  const bool uses_tools = parts_->with_tools && find_field(request, "tools") != nullptr;
  const std::optional<Variant>& variant = uses_tools ? parts_->with_tools : parts_->usual;
  if (!variant) {
    fail("the checkpoint has the chat templates {} but none named default: give the one to use", parts_->names);
  }
  try {
    return render_request(variant->program, request, parts_->tokens, variant->conventions);
  } catch (const UsageError&) {
    throw;
  } catch (const jinja::Raised& error) {
    fail<UsageError>("the chat template refuses this request: {}", error.what());
  } catch (const Error& error) {
    fail<UsageError>("the chat template cannot render this request: {}", error.what());
  }
}

const std::string& ChatTemplate::eos_token() const { return parts_->eos_token; }

}  // namespace yoke

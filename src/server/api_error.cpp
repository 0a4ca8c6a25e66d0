#include "server/api_error.h"

#include "base/json.h"
#include "engine/service.h"

namespace yoke::server {
namespace {

const char* anthropic_type(int status) {
  switch (status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 413:
      return "request_too_large";
    case 429:
      return "rate_limit_error";
    default:
      return status < 500 ? "invalid_request_error" : "api_error";
  }
}

const char* openai_type(int status) {
  return status == 429 ? "rate_limit_error" : status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

ApiError ApiError::context_overflow(Api api, size_t prompt_tokens, size_t context, bool is_estimate) {
  const std::string message =
      api == Api::anthropic
          ? fmt::format("prompt is too long: {} tokens > {} maximum", prompt_tokens, context)
          : fmt::format(
                "This model's maximum context length is {} tokens. However, your messages resulted in {} "
                "tokens. Please reduce the length of the messages.",
                context, prompt_tokens);
  return {400, "context_length_exceeded", is_estimate ? message + " (The count is an estimate.)" : message};
}

ApiError ApiError::current() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const QueueFull& error) {
    return {429, "rate_limit_exceeded", error.what()};
  } catch (const Unavailable& error) {
    return {503, "service_unavailable", error.what()};
  } catch (const Error& error) {  // Also a template that raises an error, or passes its budget, for this request.
    return {400, "invalid_request", error.what()};
  } catch (const std::bad_alloc&) {
    return {503, "service_unavailable", "the server is out of memory"};
  } catch (const std::exception& error) {
    return {500, "server_error", error.what()};
  }
}

Json ApiError::body(Api api) const {
  if (api == Api::anthropic) {
    return {{"type", "error"}, {"error", {{"type", anthropic_type(status_)}, {"message", what()}}}};
  }
  return {{"error", {{"message", what()}, {"type", openai_type(status_)}, {"param", nullptr}, {"code", code_}}}};
}

}  // namespace yoke::server

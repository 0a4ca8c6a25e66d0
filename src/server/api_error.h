#pragma once

#include <cstdint>
#include <string>

#include "base/error.h"
#include "base/json_fwd.h"

namespace yoke::server {

enum class Api : uint8_t { openai, anthropic };

// A failure as a client is told of it.
class ApiError : public Error {
 public:
  // `code` is OpenAI's. It goes into the log, which the message does not, as that may quote the request.
  ApiError(int status, std::string code, const std::string& message)
      : Error(message), status_(status), code_(std::move(code)) {}

  // In the words by which the API's clients know that they should compact their conversation.
  static ApiError context_overflow(Api api, size_t prompt_tokens, size_t context, bool is_estimate);
  // From the exception being handled.
  static ApiError current();

  int status() const { return status_; }
  const std::string& code() const { return code_; }
  Json body(Api api) const;

 private:
  int status_;
  std::string code_;
};

}  // namespace yoke::server

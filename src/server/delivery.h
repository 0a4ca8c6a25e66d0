#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/generation.h"
#include "server/http.h"

namespace yoke::server {

// Carries one generation to its client, and keeps the connection from falling silent meanwhile. Destruction cancels
// whatever work is left.
class Delivery : public std::enable_shared_from_this<Delivery> {
 public:
  struct Outcome {
    int status = 499;  // As nginx logs a client that left.
    std::string summary;
    std::optional<double> first_token_s;
  };

  struct Client {
    std::function<bool()> has_left;
    Seconds keep_alive{1};
  };

  // `report` is called on destruction.
  Delivery(Translation translation, Client client, std::function<void(const Outcome&)> report);
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  ~Delivery();

  // Submits the request. The response's stream, if it has one, keeps this object alive.
  HttpResponse respond(Prompter& prompter, Service& service);

 private:
  HttpResponse start(Prompter& prompter, Service& service);
  bool stream(const SendBytes& send);
  bool relay(const SendBytes& send);

  Translation translation_;
  Client client_;
  std::function<void(const Outcome&)> report_;
  std::optional<Generation> generation_;
  std::optional<ApiError> error_;
  bool is_delivered_ = false;
};

HttpResponse error_response(const ApiError& error, Api api);

}  // namespace yoke::server

#include "server/router.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "server/delivery.h"
#include "server/dialects/dialects.h"
#include "server/page.h"

namespace yoke::server {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";

Api api_of(const HttpRequest& request) {
  const bool is_anthropic = request.path.starts_with("/v1/messages") || request.headers.contains("anthropic-version");
  return is_anthropic ? Api::anthropic : Api::openai;
}

}  // namespace

struct Router::Route {
  std::string_view method, path;
  Dialect dialect = nullptr;  // For those that generate.
  HttpResponse (Router::*answer)(const HttpRequest&) = nullptr;
};

const Router::Route* Router::find_route(std::string_view path) {
  static constexpr std::array kRoutes = {
      Route{"POST", "/v1/chat/completions", translate_chat_completion},
      Route{"POST", "/chat/completions", translate_chat_completion},
      Route{"POST", "/v1/completions", translate_completion},
      Route{"POST", "/v1/responses", translate_response},
      Route{"POST", "/v1/messages", translate_message},
      Route{"POST", "/v1/messages/count_tokens", nullptr, &Router::count_tokens},
      Route{"GET", "/v1/models", nullptr, &Router::list_models},
      Route{"GET", kModelPrefix, nullptr, &Router::show_model},
      Route{"GET", "/v1/cluster", nullptr, &Router::show_cluster},
      Route{"GET", "/health", nullptr, &Router::show_health},
      Route{"GET", "/metrics", nullptr, &Router::show_metrics},
      Route{"GET", "/", nullptr, &Router::show_page},
  };
  if (is_of_page(path)) path = "/";
  const auto* found = std::ranges::find(kRoutes, path.starts_with(kModelPrefix) ? kModelPrefix : path, &Route::path);
  return found != kRoutes.end() ? found : nullptr;
}

Router::Router(const ServerOptions& options, ModelText text, Deployment deployment)
    : options_(options),
      loading_(status_of(std::make_shared<Deployment>(std::move(deployment)), ClusterStatus::Member::State::loading)),
      card_{options.defaults.model_name, loading_.deployment->limits.context, std::time(nullptr)},
      prompter_(std::move(text), loading_.deployment->shape.vocabulary, options.template_arguments) {}

void Router::open(Service& service) {
  log("Serving {} with a context of {} tokens; {}", card_.name, card_.context, prompter_.describe());
  service_ = &service;
}

std::optional<HttpResponse> Router::screen(const HttpRequest& request) {
  try {
    options_.access.check_source(request);
    // A browser's question whether it may send a request carries no key.
    if (request.method == "OPTIONS") return with_common_headers({.status = 204}, request);
    if (request.path != "/health" && !is_of_page(request.path)) options_.access.check_key(request);
  } catch (const ApiError& error) {
    return reject(request, error);
  }
  const Route* route = find_route(request.path);
  if (route == nullptr) {
    return reject(request, {404, "unknown_url",
                            fmt::format("there is nothing at {:.100}; the APIs are at /v1/chat/completions, "
                                        "/v1/completions, /v1/responses and /v1/messages",
                                        request.path)});
  }
  if (route->method == (request.method == "HEAD" ? "GET" : request.method)) return std::nullopt;
  HttpResponse response = reject(
      request,
      {405, "method_not_allowed", fmt::format("{} takes {}, not {}", route->path, route->method, request.method)});
  response.headers["Allow"] = route->method;
  return response;
}

HttpResponse Router::answer(HttpRequest request) {
  const Route& route = *find_route(request.path);
  try {
    if (route.dialect != nullptr) return with_common_headers(generate(request, route), request);
    HttpResponse response = (this->*route.answer)(request);
    record(request, response.status, "");
    return with_common_headers(std::move(response), request);
  } catch (const std::exception&) {
    return reject(request, ApiError::current());
  }
}

HttpResponse Router::refuse(const HttpRequest& request, int status, const std::string& reason) {
  const char* const code = status == 413   ? "request_too_large"
                           : status == 429 ? "rate_limit_exceeded"
                                           : "invalid_request";
  return reject(request, {status, code, reason});
}

HttpResponse Router::generate(HttpRequest& request, const Route& route) {
  Translation translation = translate(route.dialect, std::exchange(request.body, {}), options_.defaults);
  if (const Health now = health(); now.state != Health::State::ok && now.state != Health::State::recovering) {
    throw Unavailable(now.reason);
  }
  const Delivery::Client client{.has_left = request.client_has_left, .keep_alive = options_.keep_alive};
  const auto report = [this, request](const Delivery::Outcome& outcome) {
    if (outcome.first_token_s) metrics_.count_first_token(*outcome.first_token_s);
    record(request, outcome.status, outcome.summary);
  };
  return std::make_shared<Delivery>(std::move(translation), client, report)->respond(prompter_, *service_);
}

HttpResponse Router::count_tokens(const HttpRequest& request) {
  const Translation translation = translate(translate_message, request.body, options_.defaults);
  return {.body = fmt::format(R"({{"input_tokens":{}}})", prompter_.count_tokens(translation.request, card_.context))};
}

HttpResponse Router::list_models(const HttpRequest& /*request*/) { return {.body = describe_models(card_)}; }

HttpResponse Router::show_model(const HttpRequest& request) {
  const std::string name = request.path.substr(kModelPrefix.size());
  if (name == card_.name) return {.body = describe_model(card_)};
  throw ApiError(404, "model_not_found", fmt::format("this server runs '{}', and not '{:.100}'", card_.name, name));
}

HttpResponse Router::show_health(const HttpRequest& /*request*/) {
  const Health now = health();
  return {.status = now.state == Health::State::ok ? 200 : 503, .body = describe_health(now)};
}

HttpResponse Router::show_metrics(const HttpRequest& /*request*/) {
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8",
          .body = metrics_.render(counters(), cluster_status(), health().state == Health::State::ok)};
}

HttpResponse Router::show_cluster(const HttpRequest& /*request*/) {
  return {.body = describe_cluster(cluster_status(), counters(), card_, health())};
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a Route holds a member.
HttpResponse Router::show_page(const HttpRequest& request) { return page_file(request.path); }

Counters Router::counters() const {
  const Service* service = service_;
  return service != nullptr ? service->counters() : Counters();
}

Health Router::health() const {
  const Service* service = service_;
  if (service == nullptr) return {Health::State::loading, "the model is still loading; try again shortly"};
  if (is_draining_) return {Health::State::draining, "the server is shutting down"};
  const std::optional<std::string> outage = service->outage();
  if (outage) return {Health::State::failed, *outage};
  const ClusterStatus cluster = service->status();
  return {cluster.state == ClusterStatus::State::ready ? Health::State::ok : Health::State::recovering, cluster.reason};
}

ClusterStatus Router::cluster_status() const {
  const Service* service = service_;
  return service != nullptr ? service->status() : loading_;
}

HttpResponse Router::reject(const HttpRequest& request, const ApiError& error) {
  record(request, error.status(), error.code());
  return with_common_headers(error_response(error, api_of(request)), request);
}

HttpResponse Router::with_common_headers(HttpResponse response, const HttpRequest& request) const {
  response.headers.merge(options_.access.cross_origin_headers(request));
  response.headers["X-Content-Type-Options"] = "nosniff";
  return response;
}

void Router::record(const HttpRequest& request, int status, const std::string& summary) {
  const Route* route = find_route(request.path);
  metrics_.count_response(route != nullptr ? route->path : "other", status);
  const bool is_polled = request.path == "/health" || request.path == "/metrics" || request.path == "/v1/cluster";
  if (status == 200 && (is_polled || is_of_page(request.path))) return;
  // Whatever the client made up is escaped, so that it cannot forge a line.
  const std::string target = route != nullptr && route->method == request.method
                                 ? fmt::format("{} {}", route->method, route->path)
                                 : fmt::format("{:?}", request.method + " " + request.path.substr(0, 100));
  log("{} {} {}{}", request.client_address, target, status, summary.empty() ? "" : ": " + summary);
}

}  // namespace yoke::server

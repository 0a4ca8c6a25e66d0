#pragma once

#include <atomic>
#include <string_view>

#include "cluster/deployment.h"
#include "server/descriptions.h"
#include "server/http.h"
#include "server/metrics.h"
#include "server/prompter.h"
#include "server/server.h"

namespace yoke::server {

// Answers each request by its path, and logs it.
class Router final : public HttpHandler {
 public:
  // `options` must outlive it.
  Router(const ServerOptions& options, ModelText text, Deployment deployment);

  void open(Service& service);
  void begin_draining() { is_draining_ = true; }

  std::optional<HttpResponse> screen(const HttpRequest& request) override;
  HttpResponse answer(HttpRequest request) override;
  HttpResponse refuse(const HttpRequest& request, int status, const std::string& reason) override;

 private:
  struct Route;
  static const Route* find_route(std::string_view path);

  HttpResponse generate(HttpRequest& request, const Route& route);
  HttpResponse count_tokens(const HttpRequest& request);
  HttpResponse list_models(const HttpRequest& request);
  HttpResponse show_model(const HttpRequest& request);
  HttpResponse show_health(const HttpRequest& request);
  HttpResponse show_metrics(const HttpRequest& request);
  HttpResponse show_cluster(const HttpRequest& request);
  HttpResponse show_page(const HttpRequest& request);

  Counters counters() const;
  ClusterStatus cluster_status() const;
  Health health() const;
  HttpResponse reject(const HttpRequest& request, const ApiError& error);
  HttpResponse with_common_headers(HttpResponse response, const HttpRequest& request) const;
  void record(const HttpRequest& request, int status, const std::string& summary);

  const ServerOptions& options_;
  ClusterStatus loading_;
  ModelCard card_;
  Prompter prompter_;
  Metrics metrics_;
  std::atomic<Service*> service_ = nullptr;  // Null while the model loads.
  std::atomic<bool> is_draining_ = false;
};

}  // namespace yoke::server

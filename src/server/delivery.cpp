#include "server/delivery.h"

#include <fmt/ranges.h>

#include "base/json.h"

namespace yoke::server {
namespace {

constexpr Seconds kDisconnectCheckPeriod{0.02};

}  // namespace

HttpResponse error_response(const ApiError& error, Api api) {
  HttpResponse response{.status = error.status(), .body = dump_json(error.body(api))};
  if (error.status() == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (error.status() == 429) response.headers["Retry-After"] = "1";
  return response;
}

Delivery::Delivery(Translation translation, Client client, std::function<void(const Outcome&)> report)
    : translation_(std::move(translation)), client_(std::move(client)), report_(std::move(report)) {}

Delivery::~Delivery() {  // NOLINT(bugprone-exception-escape): only if the report runs out of memory.
  Outcome outcome;
  std::vector<std::string> notes;
  if (generation_) {
    notes.push_back(generation_->summary());
    outcome.first_token_s = generation_->seconds_to_first_token();
  }
  if (error_ || is_delivered_) outcome.status = error_ ? error_->status() : 200;
  if (error_ || !is_delivered_) notes.push_back(error_ ? error_->code() : "the client left");
  for (const std::string& type : translation_.request.skipped_tools)
    notes.push_back(fmt::format("skipped the tool {:.40?}", type));
  outcome.summary = fmt::format("{}", fmt::join(notes, ", "));
  report_(outcome);
}

HttpResponse Delivery::respond(Prompter& prompter, Service& service) {
  try {
    return start(prompter, service);
  } catch (const std::exception&) {
    error_ = ApiError::current();
    return error_response(*error_, translation_.request.api);
  }
}

HttpResponse Delivery::start(Prompter& prompter, Service& service) {
  generation_.emplace(translation_, prompter, service);
  HttpResponse response;
  if (translation_.request.streams) {
    response.content_type = "text/event-stream";
  } else {
    // The status cannot change once it is sent, so it waits for as long as any silence may last.
    const Clock::time_point submitted = Clock::now();
    while (!generation_->has_ended() && Clock::now() - submitted < client_.keep_alive && !client_.has_left()) {
      generation_->advance(kDisconnectCheckPeriod);
    }
    is_delivered_ = generation_->has_ended();
    if (is_delivered_) return {.body = translation_.writer->take_output()};
  }
  response.headers = {{"Cache-Control", "no-cache"},
                      {"X-Accel-Buffering", "no"}};  // So that proxies hold nothing back.
  response.stream = std::bind_front(&Delivery::stream, shared_from_this());
  return response;
}

bool Delivery::stream(const SendBytes& send) {
  try {
    is_delivered_ = relay(send);
    return is_delivered_;
  } catch (const std::exception&) {
    error_ = ApiError::current();
  }
  if (translation_.request.streams) {
    generation_->fail(*error_);
    return send(translation_.writer->take_output());
  }
  // Under the status 200, clients would take the error for a reply. A broken body makes them try again.
  send(dump_json(error_->body(translation_.request.api)));
  return false;
}

bool Delivery::relay(const SendBytes& send) {
  ReplyWriter& writer = *translation_.writer;
  for (Clock::time_point last_sent = Clock::now(); !generation_->has_ended();) {
    if (client_.has_left()) return false;
    generation_->advance(kDisconnectCheckPeriod);
    std::string output = writer.take_output();
    if (output.empty() && Clock::now() - last_sent >= client_.keep_alive) {
      if (translation_.request.streams) generation_->keep_alive();
      output = translation_.request.streams ? writer.take_output() : " ";  // JSON may begin with any white space.
    }
    if (output.empty()) continue;
    if (!send(output)) return false;
    last_sent = Clock::now();
  }
  return true;
}

}  // namespace yoke::server

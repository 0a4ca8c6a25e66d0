#include "server/choice.h"

#include <algorithm>

namespace yoke::server {
namespace {

using Kind = ReplyEvent::Kind;
using Reason = Ending::Reason;

TokenOdds odds_of(TokenId id, float logprob, const Tokenizer& tokenizer) {
  constexpr float kImpossible = -9999;  // JSON has no infinity, and this is OpenAI's stand-in.
  return {id, tokenizer.bytes_of(id), std::max(logprob, kImpossible)};
}

// Drops the tokens that come before the last `bytes` of their text.
void keep_last_bytes(std::vector<SampledToken>& tokens, size_t bytes) {
  auto first = tokens.end();
  for (size_t covered = 0; covered < bytes && first != tokens.begin();) covered += (--first)->chosen.bytes.size();
  tokens.erase(tokens.begin(), first);
}

}  // namespace

Choice::Choice(size_t index, const Prompt& prompt, const ApiRequest& request, Prompter& prompter, ReplyWriter& writer)
    : index_(index),
      max_tokens_(request.settings.max_tokens),
      prompter_(prompter),
      writer_(writer),
      detokenizer_(prompter.tokenizer(),
                   prompt.is_continued ? Detokenizer::Start::continuation : Detokenizer::Start::new_text),
      stops_(request.stop_strings),
      call_id_prefix_(request.call_id_prefix),
      is_in_content_(!prompt.rules) {
  if (!prompt.rules) return;
  parser_.emplace(*prompt.rules);
  format_ = prompt.rules->format;
}

void Choice::add(const event::Token& token) {
  if (max_tokens_ == 0) return;
  ++generated_tokens_;
  if (token.logprobs) {
    SampledToken& sampled = unsent_tokens_.emplace_back();
    sampled.chosen = odds_of(token.id, token.logprobs->sampled, prompter_.tokenizer());
    for (const auto& [id, logprob] : token.logprobs->top)
      sampled.best.push_back(odds_of(id, logprob, prompter_.tokenizer()));
  }
  read(detokenizer_.push(token.id));
}

void Choice::finish(const event::Finished& finished) {
  const bool has_stopped = finished.reason == FinishReason::stop && max_tokens_ != 0;
  generated_tokens_ = std::min(finished.samples, max_tokens_);
  read(detokenizer_.finish());
  if (parser_) pass_on(parser_->finish(has_stopped ? ReplyParser::Ending::stop : ReplyParser::Ending::cut));
  if (ending_) return;
  write_content(stops_.finish());
  // Tokens that spell nothing are still part of a raw continuation.
  if (!parser_ && !unsent_tokens_.empty()) writer_.add(index_, {{Kind::content, ""}, "", std::move(unsent_tokens_)});
  if (has_stopped) return end({has_called_ ? Reason::tool_calls : Reason::stop_token});
  end({generated_tokens_ < max_tokens_ ? Reason::context : Reason::max_tokens});
}

void Choice::read(const std::string& text) {
  if (text.empty()) return;
  if (parser_) return pass_on(parser_->push(text));
  add_content(text);
}

void Choice::pass_on(const std::vector<ReplyEvent>& events) {
  for (const ReplyEvent& event : events) {
    if (ending_) return;
    const size_t tokens = generated_tokens_ - std::exchange(classified_tokens_, generated_tokens_);
    if (event.kind == Kind::reasoning) reasoning_tokens_ += tokens;
    if (event.kind == Kind::content) {
      add_content(event.text);
    } else {
      add_other(event);
    }
  }
}

void Choice::add_content(const std::string& text) {
  if (!std::exchange(is_in_content_, true)) keep_last_bytes(unsent_tokens_, text.size());  // The rest was markup.
  write_content(stops_.push(text));
  if (const std::optional<std::string>& matched = stops_.matched()) end({Reason::stop_string, *matched});
}

void Choice::add_other(const ReplyEvent& event) {
  if (std::exchange(is_in_content_, false)) write_content(stops_.finish());
  unsent_tokens_.clear();
  Piece piece{event};
  if (event.kind == Kind::call_begin) {
    piece.call_id = call_id_ = new_call_id(format_, call_id_prefix_);
    call_arguments_.clear();
  } else if (event.kind == Kind::call_arguments) {
    call_arguments_ += event.text;
  } else if (event.kind == Kind::call_end) {
    has_called_ = has_called_ || event.state != CallState::cut;
    if (event.state == CallState::whole) prompter_.calls().remember(call_id_, call_arguments_);
  }
  writer_.add(index_, piece);
}

void Choice::write_content(std::string text) {
  if (!text.empty()) writer_.add(index_, {{Kind::content, std::move(text)}, "", std::exchange(unsent_tokens_, {})});
}

void Choice::end(Ending ending) {
  ending_ = std::move(ending);
  writer_.end_choice(index_, *ending_);
}

}  // namespace yoke::server

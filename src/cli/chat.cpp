#include <atomic>
#include <csignal>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/generation_flags.h"
#include "cli/io.h"
#include "cli/line_reader.h"
#include "cli/model_flags.h"
#include "engine/reply.h"

namespace yoke::cli {
namespace {

constexpr const char* kHelp = "/reset forgets the conversation, /quit or Ctrl-D leaves, and Ctrl-C stops a reply.";

std::atomic<Engine*> replying_engine = nullptr;

// While it lives, Ctrl-C ends the reply and not the program.
class InterruptibleReply {
 public:
  explicit InterruptibleReply(Engine& engine) {
    engine.resume();
    replying_engine = &engine;
    previous_ = std::signal(SIGINT, [](int) { replying_engine.load()->cancel(); });
  }
  InterruptibleReply(const InterruptibleReply&) = delete;
  InterruptibleReply& operator=(const InterruptibleReply&) = delete;
  ~InterruptibleReply() { std::signal(SIGINT, previous_); }

 private:
  void (*previous_)(int);
};

}  // namespace

void run_chat(const Arguments& arguments) {
  Flags flags("chat", "Holds a conversation in the terminal, a line for each message.");
  ModelFlags model(flags);
  ClusterFlags cluster(flags);
  GenerationFlags generation(flags);
  flags.examples("  yoke chat --nodes 2 --temp 0.7 --system-prompt 'Answer briefly.'");
  if (!flags.parse(arguments)) return;

  LineReader input;
  const ModelSource source = model.locate();
  Deployment deployment = cluster.plan(source, kConversationWorkload);
  const ModelText text = generation.load_text(source);
  text.require_chat_template();
  generation.make_request({0}, text).check(deployment.shape.vocabulary);
  const auto engine = start_engine(std::move(deployment));
  engine->show_progress();
  if (input.is_typed()) log("{}", kHelp);

  Json conversation = generation.new_conversation();
  while (const std::optional<std::string> line = input.next()) {
    const std::string command = line->substr(0, line->find_last_not_of(" \t") + 1);
    if (command == "/quit" || command == "/exit") return;
    if (command == "/reset") conversation = generation.new_conversation();
    if (command == "/help") log("{}", kHelp);
    if (command.empty() || command == "/reset" || command == "/help") continue;

    Json extended = conversation;
    Request request;
    try {
      input.require_whole(*line);
      extended["messages"].push_back({{"role", "user"}, {"content", decode_text(*line, "the message")}});
      request = generation.make_request(text.tokenizer().encode(text.render_chat(extended)), text);
      engine->deployment().require_context(request.prompt.size(), "the conversation");
    } catch (const Error& error) {
      if (!input.is_typed()) throw;
      log("error: {}. The message was not added; /reset starts afresh.", error.what());
      continue;
    }
    const InterruptibleReply interruptible(*engine);
    const Reply reply = generate_reply(*engine, request, Detokenizer(text.tokenizer()), [](std::string_view piece) {
      print(piece);
      return true;
    });
    print("\n");
    if (reply.completion.samples == 0) continue;  // Stopped while the message was being read: it is taken back.
    extended["messages"].push_back({{"role", "assistant"}, {"content", reply.text}});
    conversation = std::move(extended);
  }
}

}  // namespace yoke::cli

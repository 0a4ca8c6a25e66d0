#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <iterator>
#include <sstream>

#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/generation_flags.h"
#include "cli/io.h"
#include "cli/model_flags.h"
#include "engine/reply.h"

namespace yoke::cli {
namespace {

constexpr const char* kHelp = "/reset forgets the conversation, /quit or Ctrl-D leaves, and Ctrl-C stops a reply.";

constexpr size_t kLongestTypedLine = 4095;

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

// UTF-16 cannot be cut into lines before it is decoded. Its mark begins with a byte that UTF-8 never holds.
std::optional<std::istringstream> read_utf16_input() {
  if (std::cin.peek() != 0xFF && std::cin.peek() != 0xFE) return std::nullopt;
  return std::istringstream(decode_text({std::istreambuf_iterator<char>(std::cin), {}}, "standard input"));
}

std::optional<std::string> read_line(std::istream& input, bool interactive) {
  if (interactive) std::cerr << ">> " << std::flush;
  std::string line;
  if (!std::getline(input, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace

void run_chat(const Arguments& arguments) {
  Flags flags("chat", "Holds a conversation in the terminal, a line for each message.");
  ModelFlags model(flags);
  ClusterFlags cluster(flags);
  GenerationFlags generation(flags);
  flags.examples("  yoke chat --nodes 2 --temp 0.7 --system-prompt 'Answer briefly.'");
  if (!flags.parse(arguments)) return;

  const ModelSource source = model.locate();
  Deployment deployment = cluster.plan(source, kConversationWorkload);
  const ModelText text = generation.load_text(source);
  text.require_chat_template();
  generation.make_request({0}, text).check(deployment.shape.vocabulary);
  const auto engine = start_engine(std::move(deployment));
  const bool interactive = isatty(STDIN_FILENO) != 0;
  if (interactive) log("{}", kHelp);
  std::optional<std::istringstream> decoded = interactive ? std::nullopt : read_utf16_input();
  std::istream& input = decoded ? *decoded : std::cin;

  Json conversation = generation.new_conversation();
  while (const std::optional<std::string> line = read_line(input, interactive)) {
    const std::string command = line->substr(0, line->find_last_not_of(" \t") + 1);
    if (command == "/quit" || command == "/exit") return;
    if (command == "/reset") conversation = generation.new_conversation();
    if (command == "/help") log("{}", kHelp);
    if (command.empty() || command == "/reset" || command == "/help") continue;

    Json extended = conversation;
    Request request;
    try {
      if (interactive && line->size() >= kLongestTypedLine) {
        fail("a terminal cuts a line at {} bytes; pipe long text in, or use generate --prompt-file", kLongestTypedLine);
      }
      extended["messages"].push_back({{"role", "user"}, {"content", decode_text(*line, "the message")}});
      request = generation.make_request(text.tokenizer().encode(text.render_chat(extended)), text);
      engine->deployment().require_context(request.prompt.size(), "the conversation");
    } catch (const Error& error) {
      if (!interactive) throw;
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

#include "cli/line_reader.h"

#include <histedit.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/file.h"

namespace yoke::cli {
namespace {

constexpr const char* kInputPrompt = ">> ";

// UTF-16 cannot be cut into lines before it is decoded. Its mark begins with a byte that UTF-8 never holds.
std::optional<std::istringstream> read_utf16_input() {
  if (std::cin.peek() != 0xFF && std::cin.peek() != 0xFE) return std::nullopt;
  return std::istringstream(decode_text({std::istreambuf_iterator<char>(std::cin), {}}, "standard input"));
}

}  // namespace

class LineReader::Editor {
 public:
  Editor() {
    constexpr int kRememberedLines = 1000;
    // Packaged libraries look for descriptions of terminals only where they were built.
    ::setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", 0);
    // In any other locale the editor would drop what is not ASCII.
    if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "en_US.UTF-8");
    line_.reset(el_init("yoke", stdin, stderr, stderr));
    if (!line_ || !history_) fail("cannot set up the terminal for editing");
    HistEvent event;
    history(history_.get(), &event, H_SETSIZE, kRememberedLines);
    history(history_.get(), &event, H_SETUNIQUE, 1);
    el_set(line_.get(), EL_HIST, history, history_.get());
    el_set(line_.get(), EL_EDITOR, "emacs");
    el_set(line_.get(), EL_SIGNAL, 1);  // Puts the terminal back before a signal has its effect.
    el_set(line_.get(), EL_SAFEREAD, 1);
    el_set(line_.get(), EL_CLIENTDATA, this);
    el_set(line_.get(), EL_PROMPT, prompt);
    el_set(line_.get(), EL_ADDFN, "end-if-typed-ahead", "Ends the input at an early Ctrl-D", end_if_typed_ahead);
    el_set(line_.get(), EL_BIND, "^@", "end-if-typed-ahead", nullptr);
    el_set(line_.get(), EL_BIND, "^R", "em-inc-search-prev", nullptr);
  }

  std::optional<std::string> next() {
    waiting_bytes_.reset();
    int length = 0;
    const char* typed = el_gets(line_.get(), &length);
    if (typed == nullptr || length <= 0) return std::cerr << '\n', std::nullopt;
    std::string line(typed, length);
    if (line.ends_with('\n')) line.pop_back();
    HistEvent event;
    if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

 private:
  static Editor& owner_of(EditLine* line) {
    void* editor = nullptr;
    el_get(line, EL_CLIENTDATA, &editor);
    return *static_cast<Editor*>(editor);
  }

  // Takes the terminal before the prompt shows, and after the library has begun to watch for signals.
  static const char* prompt(EditLine* line) {
    if (std::optional<int>& waiting = owner_of(line).waiting_bytes_; !waiting) {
      el_set(line, EL_PREP_TERM, 1);
      ::ioctl(STDIN_FILENO, FIONREAD, &waiting.emplace(0));
    }
    return kInputPrompt;
  }

  // Linux hands over a Ctrl-D that was typed before the prompt as a NUL. If nothing was, a NUL is Ctrl-Space.
  static unsigned char end_if_typed_ahead(EditLine* line, int /*key*/) {
    const LineInfo* text = el_line(line);
    return owner_of(line).waiting_bytes_ > 0 && text->lastchar == text->buffer ? CC_EOF : CC_NORM;
  }

  std::optional<int> waiting_bytes_;  // Typed ahead of this line's prompt.
  std::unique_ptr<History, void (*)(History*)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line_{nullptr, el_end};
};

LineReader::LineReader() : is_typed_(isatty(STDIN_FILENO) != 0) {
  if (is_typed_ && isatty(STDERR_FILENO) != 0) editor_ = std::make_unique<Editor>();
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::next() {
  if (editor_) return editor_->next();
  if (is_typed_) std::cerr << kInputPrompt << std::flush;
  if (!std::exchange(has_begun_, true) && !is_typed_) decoded_ = read_utf16_input();
  std::string line;
  if (!std::getline(decoded_ ? *decoded_ : std::cin, line)) return std::nullopt;
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

void LineReader::require_whole(const std::string& line) const {
  constexpr size_t kLongestTypedLine = 4095;
  if (is_typed_ && !editor_ && line.size() >= kLongestTypedLine) {
    fail("a terminal cuts a line at {} bytes; pipe long text in, or use generate --prompt-file", kLongestTypedLine);
  }
}

}  // namespace yoke::cli

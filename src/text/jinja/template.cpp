#include "text/jinja/template.h"

#include "base/utf8.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/lexer.h"

namespace yoke::jinja {
namespace {

// The tree takes a hundred times the memory of dense source. Real templates have tens of kilobytes.
constexpr size_t kMaxSourceBytes = size_t{1} << 20;

}  // namespace

Template::Template(std::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    fail<LimitError>("the template has {} bytes, more than the limit of {}", source.size(), kMaxSourceBytes);
  }
  require_utf8(source, "the template");
  auto syntax = std::make_shared<Syntax>();
  parse(*syntax, source);
  analyze_scopes(*syntax);
  syntax_ = std::move(syntax);
}

MarkedText Template::render(Arena& arena, const Dict& variables) const {
  Evaluator evaluator(arena, *syntax_, variables);
  TextBuilder out(arena);
  try {
    const Variables::Scope scope(evaluator.variables(), evaluator.variables().current(), syntax_->root.unset);
    evaluator.execute(syntax_->root, out);
  } catch (const Raised&) {
    throw;
  } catch (const LimitError& error) {
    fail_at<LimitError>(evaluator.line(), "{}", error.what());
  } catch (const Error& error) {
    fail_at(evaluator.line(), "{}", error.what());
  }
  return to_marked_text(out.text());
}

}  // namespace yoke::jinja

// A chat request, or nothing for the usual one, and then a template to render it with.
#include "text/jinja/template.h"

#include "base/json.h"
#include "fuzz/chat_templates.h"
#include "fuzz/target.h"
#include "text/chat/request_check.h"
#include "text/chat/request_variables.h"
#include "text/reply/chat_adapter.h"

namespace yoke::fuzz {
namespace {

// The real budget allows seconds of work.
constexpr jinja::Budget kBudget{.steps = 5000, .output_bytes = 1 << 16, .memory_bytes = 1 << 20};

// Two characters that only the user writes.
constexpr std::string_view kTracer = "\U0010ABCD\U000F1234";

constexpr std::string_view kRequest = R"({"messages": [{"role": "system", "content": "Be brief."},
{"role": "user", "content": " Héllo \udbea\udfcd\udb84\ude34 ß\n"}, {"role": "assistant", "content": "", "tool_calls":
[{"id": "call00001", "function": {"name": "f", "arguments": {"x": [1, 2.5, null]}}}]},
{"role": "tool", "tool_call_id": "call00001", "content": "4"}],
"tools": [{"type": "function", "function": {"name": "f"}}],
"chat_template_kwargs": {"s": "a,\udbea\udfcd\udb84\ude34 b", "n": 9223372036854775807, "d": {"b": 1, "a": [3, -1]}}})";

void check_marks(const MarkedText& prompt, bool may_write_tracer) {
  const std::string_view text = prompt.text;
  size_t end = 0;
  const auto check_own_text = [&](std::string_view own) {
    check(is_utf8(own), "marks lie between characters");
    check(may_write_tracer || own.find(kTracer) == std::string_view::npos, "the user's text stays marked");
  };
  for (const Range& range : prompt.literal) {
    check(end <= range.begin && range.begin < range.end && range.end <= text.size(), "marks ascend within the text");
    check_own_text(text.substr(end, range.begin - end));
    check(is_utf8(text.substr(range.begin, range.size())), "marked text is UTF-8");
    end = range.end;
  }
  check_own_text(text.substr(end));
}

}  // namespace

void exercise(std::string_view input) {
  static const Json kUsual = parse_json(kRequest, "the request");
  const auto [document, source] = split(input);
  const jinja::Template program(source);
  const Json given = document.empty() ? Json() : parse_json(document, "the request");
  const Json& request = document.empty() ? kUsual : given;
  const bool may_write_tracer = source.find('\xF3') != std::string_view::npos ||
                                source.find("\\U") != std::string_view::npos ||
                                source.find("\\ud") != std::string_view::npos;
  const auto render = [&](const Json& body) {
    check_chat_request(body);
    MarkedText prompt;
    try {
      prompt = render_request(program, body, {{"bos_token", "<s>"}}, {}, kBudget);
    } catch (const Error& error) {
      throw UsageError(error.what());  // As ChatTemplate does.
    }
    check_marks(prompt, may_write_tracer);
    return prompt;
  };
  render(request);
  if (document.empty()) return;  // Learning a template's ways takes dozens of renderings.
  ChatAdapter(render).prepare(request);
}

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (const std::string& source : chat_templates()) all.push_back(join(kRequest, source));
  for (const char* source : {
           "{{ s.split(',', 1)[::-1] | join('-') | upper }}{{ s.rsplit() }}{{ s[1:-1:2] }}{{ s.replace('a', s, 2) }}",
           "{{ s.strip('a') ~ s.title() ~ s.find('b', 1) ~ s.startswith(('a', 'b')) ~ s.splitlines() ~ s.count('') }}",
           "{{ '%5s %-3d %.2f' % (s, 4, 2.5) }}{{ '{0} {x}'.format(s, x=1) }}{{ '%s' | format(d) }}",
           "{{ n // 7 % -3 + 2 ** 3 * 1.5 / 4 }}{{ -n < 1 <= 2 }}{{ 2.567 | round(2) | int | abs }}{{ '3' | float }}",
           "{{ d | tojson(indent=2, sort_keys=true) }}{{ d | dictsort }}{{ d.get('c', d.items() | list) }}",
           "{{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | map('trim') | first }}",
           "{{ d.a | sort(reverse=true) | unique | list + [d.a | sum, d.a | max] * 2 }}{{ s | indent(2, true) }}",
           "{% macro f(x, y=2) %}{{ f(x - 1) if x else y }}{% endmacro %}{{ f(3, y=s) }}",
           "{% set c = namespace(t='') %}{% for i in range(1, 9, 2) if i is odd %}{% set c.t = c.t + s %}{% endfor %}",
           "{% for i in d.a %}{{ loop.previtem ~ loop.cycle(1, 2) }}{% break %}{% else %}{{ s * 2 }}{% endfor %}",
           "{% set a, b = 1, none %}{% set t | trim %} {{ s }} {% endset %}{% filter upper %}{{ t }}{% endfilter %}",
           "{#- c -#}{% raw %}{{ x }}{% endraw +%}\n{% generation %}{{ \"\\x41\\n\" 'b' }}{% endgeneration %}",
           "{{ strftime_now('%d %b %Y') }}{{ x is defined and x in {'k': (1,)} or not s is string }}",
       }) {
    all.push_back(join("", source));
  }
  return all;
}

std::vector<std::string> dictionary() {
  std::vector<std::string> words =
      words_of(R"words({{ }} {% %} {%- -%} {# #} if elif else endif for in endfor set endset
    macro endmacro call caller() with recursive loop loop.index loop.length loop.nextitem loop.changed( continue is not
    and or none true varargs kwargs messages tools range( dict( namespace( raise_exception( 9223372036854775807
    -9223372036854775808 18446744073709551615 1e308 0x7f 0 -1 ** // [::-1] [0] (s) (n) (-n) (d) ('') %c %r %x %e %g %*d
    {:>9} {!r} .lower() .capitalize() .lstrip( .rstrip( .endswith( .rfind( .index( .join( .partition( .removeprefix(
    .center( .zfill( .isdigit() .keys() .values() .append( .pop( .update( é İ content role
    tool_calls reasoning_content)words");
  for (const std::string& filter : words_of(R"(abs attr( batch( capitalize center( count default( e first float groupby(
         indent( int items join last length list lower map( min reject( rejectattr( replace( reverse round( safe select(
         slice( sort string sum title tojson trim truncate( unique wordcount)")) {
    words.push_back("|" + filter);
  }
  return words;
}

}  // namespace yoke::fuzz

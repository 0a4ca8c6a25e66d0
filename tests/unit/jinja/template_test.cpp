// What jinja2 cannot be the oracle for: marks, limits and the wording of errors.
#include <gmock/gmock.h>
#include <pthread.h>

#include <functional>

#include "rendering.h"

namespace yoke {
namespace {

using testing::HasSubstr;

std::string repeat(std::string_view piece, size_t times) {
  std::string text;
  for (size_t i = 0; i < times; ++i) text += piece;
  return text;
}

std::string limit_reached(const std::string& source, const jinja::Budget& budget = {}) {
  return message_of<jinja::LimitError>([&] { render(source, "", budget); });
}

TEST(Marks, FollowTheirBytes) {
  const std::pair<const char*, const char*> cases[] = {
      {"'<' + u + '>'", "<« a<é>b »>"},
      {"1 ~ u[1:3] ~ u[-3]", "1«a<>»"},
      {"('x' + u[:6])[::-2]", "«béa»x"},
      {"('[' + u | trim + ']').strip('[b')", "«a<é>b»]"},
      {"u.split('é') | join('|')", "« a<»|«>b »"},
      {"u[1].join(['x', 'y'])", "x«a»y"},
      {"u | replace('é', '<s>')", "« a<»<s>«>b »"},
      {"'x-y'.replace('-', u[1])", "x«a»y"},
      {"u.partition('é') | join('|')", "« a<»|«é»|«>b »"},
      {"('ß' + u) | upper", "SS« A<É>B »"},
      {"{u[1]: [u[3], 'x']} | tojson(true)", R"({"«a»": ["«\u00e9»", "x"]})"},
      {"[u[1:3], 'x']", "['«a<»', 'x']"},
      {"('<' + u[2]) | e", "&lt;«&lt;»"},
      {"'<%s|%3s>' % (u[1], u[3])", "<«a»|  «é»>"},
      {"(u[2] + '{}' + u[4]).format('x')", "«<»x«>»"},
      {"(u[1] + '\\n' + u[5]) | indent(1)", "«a»\n «b»"},
      {"(u[1] + '-') * 2", "«a»-«a»-"},
      {"strftime_now(u[2] + '%%')", "«<»%"},
  };
  for (const auto& [expression, expected] : cases) {
    EXPECT_EQ(render(std::string("{{ ") + expression + " }}", " a<é>b "), expected) << expression;
  }
}

TEST(Marks, PassThroughMacrosBlocksAndGrowingStrings) {
  EXPECT_EQ(render("{% macro m(x) %}({{ x }}){% endmacro %}{% set y %}{{ m(u) }}{% endset %}{{ y | trim }}", "a"),
            "(«a»)");
  EXPECT_EQ(render("{% set ns = namespace(s='') %}{% for i in range(999) %}{% set ns.s = ns.s ~ u ~ '-' %}{% endfor %}"
                   "{{ ns.s }}",
                   "ab"),
            repeat("«ab»-", 999));
}

TEST(Errors, NameTheConstructAndItsLine) {
  const std::pair<const char*, const char*> cases[] = {
      {"\n\n{% include 'x' %}", "line 3: unknown or unsupported tag 'include'"},
      {"{# a\nb #}{{ u\n | shout }}", "line 3: unknown filter 'shout'"},
      {"{% if true %}\r\n{{ u is loud }}{% endif %}", "line 2: unknown test 'loud'"},
      {"{{ 'a\nb' }}{{ u | wordwrap }}", "line 2: 'wordwrap' is not supported"},
      {"{{ u.shout() }}", "line 1: a string has no method 'shout'"},
      {"{{ shout() }}", "line 1: expected a macro or a function to call, found the undefined 'shout'"},
      {"{{ [].append(1) }}", "line 1: a template may not change a list with 'append'"},
      {"\n{{ u + {}.text }}", "line 2: cannot apply '+' to a string and the undefined 'text'"},
      {"\n{% for x in u %}\n", "line 2: this block is never closed with 'endfor'"},
      {"{% if u %}\n{% endfor %}", "line 2: expected 'endif', found 'endfor'"},
      {"{{ 2 ** 64 }}", "line 1: integers of more than 64 bits are not supported"},
      {"{% set ns = namespace() %}{% for x in [1] %}{% macro m() %}{% endmacro %}{% set ns.m = m %}{% endfor %}"
       "{{ ns.m() }}",
       "line 1: using a macro or a loop after the end of the block that made it is not supported"},
  };
  for (const auto& [source, expected] : cases) {
    EXPECT_EQ(message_of<Error>([text = source] { render(text); }), expected);
  }
  EXPECT_EQ(message_of<jinja::Raised>([] { render("{{ raise_exception('No.') }}"); }), "No.");
}

TEST(Limits, RefuseLongWork) {
  const jinja::Budget budget{.steps = 100'000};
  const std::string doubling =
      "{% set x = [] %}{% set y = [] %}" + repeat("{% set x = [x, x] %}{% set y = [y, y] %}", 99);
  for (const std::string& source : {
           std::string("{% set r = range(999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}"),
           std::string("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}"),
           std::string("{% set a = 'a' * 9999 %}{{ a + 'b' in a + a }}"),
           doubling + "{{ x == y }}",
           doubling + "{{ x | tojson }}",
       }) {
    EXPECT_THAT(limit_reached(source, budget), HasSubstr("limit of 100000 steps")) << source;
  }
}

TEST(Limits, RefuseLargeValues) {
  const jinja::Budget budget{.output_bytes = 1000, .memory_bytes = 100'000};
  EXPECT_EQ(render("{{ 'ab' * 500 }}", "", budget).size(), 1000U);
  for (const char* source : {"{{ 'ab' * 500 }}.", "{% set x = 'ab' * 2 ** 63 %}", "{{ 'a' | center(2 ** 60) }}",
                             "{{ '%04000000000d' % 1 }}", "{{ [1] | tojson(indent=2 ** 40) }}"}) {
    EXPECT_THAT(limit_reached(source, budget), HasSubstr("output limit of 1000 bytes")) << source;
  }
  for (const std::string& source :
       {std::string("{% set x = [1, 2] * 2 ** 63 %}"), "{% set x = [1] %}" + repeat("{% set x = x + x %}", 99)}) {
    EXPECT_THAT(limit_reached(source, budget), HasSubstr("memory limit of 100000 bytes")) << source;
  }
  EXPECT_THAT(limit_reached(repeat("a", 2 << 20)), HasSubstr("more than the limit of 1048576"));
}

TEST(Limits, LetAccumulationStayLinear) {
  // Copying at each of the 20,000 steps would take 200 MB for the text and 6 GB for the list.
  const jinja::Budget budget{.steps = 1'000'000, .memory_bytes = 8 << 20};
  EXPECT_EQ(render("{% set ns = namespace(s='', l=[]) %}{% for i in range(20000) %}{% set ns.s = ns.s + 'x' %}"
                   "{% set ns.l = ns.l + [ns.s[-1]] %}{% endfor %}{{ ns.s | length }} {{ ns.l | length }}",
                   "", budget),
            "20000 20000");
}

// With the stack that macOS gives to a thread, or more for a sanitizer's padding.
void run_on_small_stack(std::function<void()> action) {
#ifdef __SANITIZE_ADDRESS__
  constexpr size_t kStackBytes = 4 << 20;
#else
  constexpr size_t kStackBytes = 512 << 10;
#endif
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &action), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Limits, RefuseDeepNestingBeforeTheStackEnds) {
  const auto recursion = [](const std::string& body) { return "{% macro m() %}" + body + "{% endmacro %}{{ m() }}"; };
  const std::string deep =
      "{% set ns = namespace(x=(), y=()) %}{% for i in range(9999) %}{% set ns.x, ns.y = (ns.x,), (ns.y,) %}{% endfor "
      "%}";
  const std::string sources[] = {
      "{{ " + repeat("(", 9999),
      "{{ " + repeat("[", 9999),
      "{{ " + repeat("u is eq {1: ", 9999),
      "{{ " + repeat("u(a=", 9999),
      "{{ " + repeat("not ", 9999),
      "{{ " + repeat("-", 9999),
      "{{ " + repeat("1 if 1 else ", 9999) + "}}",
      "{% set " + repeat("(", 9999) + "%}",
      "{{ 1" + repeat(" + 1", 9999),
      "{{ u" + repeat(" | trim", 9999),
      repeat("{% if 1 %}", 9999),
      recursion("{{ m() }}"),
      recursion(repeat("{% for x in [1] %}", 120) + "{{ m() }}" + repeat("{% endfor %}", 120)),
      recursion(repeat("{% set x %}", 120) + "{{ m() }}" + repeat("{% endset %}", 120)),
      recursion("{{ " + repeat("dict(a=", 60) + "m()" + repeat(")", 60) + " }}"),
      recursion("{{ " + repeat("u.strip(", 120) + "m()" + repeat(")", 120) + " }}"),
      recursion("{{ " + repeat("u | d(", 120) + "m()" + repeat(")", 120) + " }}"),
      recursion("{{ m()" + repeat("[:]", 120) + " }}"),
      "{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}",
      "{{ 'a' | map(*['map'] * 9999) }}",
      deep + "{{ ns.x }}",
      deep + "{{ ns.x | tojson }}",
      deep + "{{ ns.x < ns.y }}",
      deep + "{{ {ns.x: 1} }}",
      "{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}",
  };
  run_on_small_stack([&] {
    for (std::string source : sources) {
      if (!source.ends_with('}')) source += repeat("}", source.find("{1") != std::string::npos ? 9999 : 0) + " }}";
      EXPECT_THAT(limit_reached(source), HasSubstr("the limit of")) << source.substr(0, 80);
    }
  });
}

TEST(Limits, AllowNestingUpToTheLimit) {
  const auto count_down = [](int from) {
    return "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(" + std::to_string(from) + ") }}.";
  };
  EXPECT_EQ(render(count_down(127)), ".");
  EXPECT_EQ(limit_reached(count_down(128)), "line 1: calls nest deeper than the limit of 128 levels");
  EXPECT_EQ(render(repeat("{% if 1 %}", 128) + "." + repeat("{% endif %}", 128)), ".");
  EXPECT_EQ(limit_reached(repeat("{% if 1 %}", 129)), "line 1: the template nests deeper than the limit of 128 levels");
  EXPECT_EQ(
      render("{% if 0 %}" + repeat("{% elif 0 %}", 999) + "{% else %}{{ 1" + repeat(" ~ 1", 999) + " }}{% endif %}"),
      repeat("1", 1000));
}

}  // namespace
}  // namespace yoke

"""Small templates give what jinja2 gives in the environment of transformers, or fail where it fails."""

import itertools
import random
import struct

import pytest
from template_oracle import load_oracle, make_checkpoint, message, render_with_oracle, run_driver

VARIABLES = {
    "s": " Héllo, wörld 🌍 ",
    "n": [3, 1, 2],
    "d": {"b": 1, "a": [None, True, 1.5], "items": "entry", "pop": 1, "_hidden": 2, "C": "it's"},
    "people": [{"name": "bo", "age": 30, "tags": ["x"]}, {"name": "Al", "age": 30}, {"name": "cy", "age": 4}],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}]}, {"v": 4}],
}

# One on each line, or several with ` ;; ` between them.
EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8 ;; 2 ** 3 ** 2 ;; -2 ** 2 ;; 1 ~ 2 * 3 ;; 'a' + 1 ~ 2 ;; not 1 == 2 ;; not 0 and 0 or 'x' ;; - - 1
1 < 2 < 3 ;; 3 > 2 > 2 ;; 1 if 0 else 2 if 0 else 3 ;; 'a' if 0 ;; 1 if 1 if 0 ;; -n[0] | abs ;; 1 + n | length
+true
0x1F + 0b11 + 0o7 + 1_000 ;; 1e3 ;; 1.5E-7 ;; 1_0.0_1 ;; 007 ;; 00 ;; 1. ;; n.0 ;; [[1, 2]].0.1 ;; 2 ** 63 ;; 2 ** -1
1e16 ;; 1e15 ;; 0.0001 ;; 0.00001 ;; -0.0 ;; 0.1 + 0.2 ;; 9007199254740993 == 9007199254740992.0 ;; 1e308 * 10
'a' "b" 'c' ;; '\n\t\\\'\"\x41\u00e9\U0001F30D\101\0\q' ;; '\x4' ;; '}}' ;; {'a': {'b': 1}} ;; 'a ;; (1 ;; 1) ;; 1 2
?
() ;; (1,) ;; 1, 2 ;; [1, 2,] ;; {1: 2, 1.0: 3, true: 4, (1, 'a'): none,} ;; {[]: 1} ;; [missing] ;; True, None
d ;; [s, "a'b", 'a"b', 'a\'"', '\x00\x7f\x80\xa0\xad\u200b\u2028\U000e0001'] ;; d.items() ;; d.keys() ;; d.values()
d.b ;; d['items'] ;; d.items is callable ;; d.pop ;; d['pop'] ;; d._hidden ;; d.nope ;; d.nope.x ;; d[0] ;; d[[]]
d.get('b') ;; d.get('z') ;; d.get('z', 5) ;; d['get']('b') ;; d.copy() ;; d.update({}) ;; d.nope() ;; none.x
none[0]
n.append(1) ;; n.pop() ;; n.index(2) ;; n.index(9) ;; n.count(1) ;; n[-1] ;; n[3] ;; n[-4] ;; n[true] ;; n[1.0]
n['a']
s.__class__ ;; s.__class__.x ;; s.title is defined ;; s.text is defined ;; s[2] ;; s[-2] ;; s[16] ;; s[-17] ;; n[::0]
missing.a ;; missing[0] ;; missing[1:] ;; missing() ;; d.a[0][1:] ;; d[1:] ;; n['a':] ;; (1, 2, 3)[1:] ;; -missing
-s
s.strip() ;; s.lstrip() ;; s.rstrip(' 🌍') ;; s.strip('') ;; s.strip(none) ;; '\u3000\x1c a\u200b\x85'.strip()
s.strip(1)
s.split() ;; s.split(',') ;; s.split('l', 2) ;; s.split(none, 1) ;; s.rsplit(none, 1) ;; s.rsplit('l', 1)
s.split('')
''.split() ;; ''.split(',') ;; 'aaa'.rsplit('aa') ;; s.split(sep='l', maxsplit=0) ;; ' a '.split(none, 1)
s.split(1)
'a\nb\r\nc\x0b\u2028d\n'.splitlines() ;; 'a\r\n\nb'.splitlines(true) ;; s.partition('l') ;; s.rpartition('l')
s.partition('z') ;; s.rpartition('z') ;; s.startswith(' H') ;; s.endswith(('x', '🌍 ')) ;; s.startswith('é', 2)
s.startswith(['x']) ;; s.removeprefix(' H') ;; s.removesuffix('x') ;; s.find('w') ;; s.find('l', 5) ;; s.rfind('l')
s.find('z') ;; s.index('z') ;; s.rindex('ö') ;; s.count('l') ;; s.count('') ;; s.find('l', 0, 3) ;; s.rfind('')
s.replace('l', 'LL') ;; s.replace('l', '', 2) ;; s.replace('', '-') ;; s.replace('', '-', 3) ;; ''.replace('', 'x')
'-'.join(['a', 'b']) ;; '-'.join(n) ;; '-'.join(d) ;; s.center(21, '*') ;; 'ab'.center(5) ;; s.ljust(20, 'é')
'a'.rjust(3) ;; '-5'.zfill(4) ;; '12'.isdigit() ;; ''.isdigit() ;; 'é'.isalpha() ;; ' \n'.isspace() ;; 'a1'.isalnum()
"they're ßig ΟΔΟΣ 3d".title() ;; "they're (big)-ish x_y" | title ;; 'ΟΔΟΣ ΣΑΣ. Σ'.lower()
'hELLO wORLD' | capitalize
'{} and {}'.format(1, s) ;; '{1}{0}{{}}{x!r}'.format('a', 'b', x='c')
'{:>5}|{:<4}|{:03d}|{:.2f}'.format('a', 1, 7, 2)
'{}'.format() ;; '{'.format() ;; '%s=%d %r %% %5.1f|%-3s|%03d|%+d|%x' % ('a', 2.7, 'b', 2.25, 'c', -5, 1, 255)
'%s' % n ;; '%(b)s' % d ;; '%s %s' % (1,) ;; '%s' % (1, 2) ;; '%s-%.2s' | format(1, 'éab') ;; '%(a)s' | format(a=1)
'%e %g' % (1234.5, 1e-5) ;; s | replace('l', 1, 1) ;; 12 | replace(1, 'x') ;; 'xax' | trim('x') ;; 'a' | center(4)
'a\n\nb\n' | indent ;; 'a\n\nb' | indent(2, true) ;; 'a\n\nb' | indent('> ', blank=true) ;; 1 | indent
'one two three four five' | truncate(12) ;; 'one two three four' | truncate(9, true, '…', 0) ;; s | truncate(14)
missing | default('x') ;; none | default('x') ;; '' | d('x', true) ;; 0 | default(boolean=true)
1 | default(1, 2, 3)
' 4_2 ' | int ;; '4.9' | int ;; 'x' | int(7) ;; '0x1f' | int(0, 16) ;; -4.9 | int ;; '1e3' | float ;; '.5' | float
'-inf' | float ;; 'nan' | float | tojson ;; '1e' | float(2) ;; '1.2.3' | float ;; 2.5 | round ;; 2.675 | round(2)
2.1 | round(method='ceil') ;; -2.15 | round(1, 'floor') ;; 3 | round(1) ;; d | attr('b') ;; namespace(a=1) | attr('a')
'<a>' | e ;; '<a>' | e | e ;; '<' + '<' | safe + '"' ;; '<' ~ '<' | safe ;; ('<' | safe | trim) + '&' ;; ['a' | safe]
d | tojson(indent=2) ;; d | tojson(sort_keys=true) ;; d | tojson(separators=(',', ':')) ;; [[], {}] | tojson(indent=0)
s | tojson(true) ;; n | tojson(indent='\t') ;; '<\x01\x7f\b\f/\u2028' | tojson ;; '\x7f' | tojson(ensure_ascii=true)
{1: 2, none: 3, 1.5: 4, false: 5} | tojson ;; {(1,): 2} | tojson ;; d.items() | tojson ;; n | tojson(nope=1)
people | map(attribute='name') | join(', ') ;; people | map(attribute='tags.0', default='-') | list ;; n | join
people | join('/', attribute='age') ;; n | map('string') | map('replace', '1', 'x') | list ;; n | map('nope') | list
people | selectattr('tags') | list ;; people | rejectattr('age', 'equalto', 30) | list ;; n | select('odd') | list
n | reject('in', [1, 2]) | list ;; n | select('>', 1) | first ;; [0, 1, ''] | select | list ;; none | select | list
n | select | length ;; 'y' if [] | select else 'n' ;; n | select | last ;; n | select | tojson ;; (n | select)[0]
people | sort(attribute='name') ;; people | sort(true, attribute='age') ;; people | sort(attribute='age,name')
['b', 'A', 'a'] | sort(case_sensitive=true) ;; [1, 'a'] | sort ;; [{}, {}] | sort ;; d | dictsort ;; d | items | list
{'a': 2, 'b': 1} | dictsort(by='value') ;; d | dictsort(true, reverse=true) ;; ['a', 'A', 1, 1.0] | unique | list
people | unique(attribute='age') | list ;; people | max(attribute='age') ;; people | sum('age')
[n, n] | sum(start=[])
n | batch(2) | list ;; n | batch(2, 0) | list ;; s | reverse ;; n | reverse | list ;; n | select | reverse
range(3) | list ;; range(5, 0, -2) | list ;; range(2, 2) | list ;; range(9)[2:7:2] | list ;; range(100001)
range(1.0)
dict(a=1, **{'b': 2}) ;; dict(d, b=5) ;; dict([(1, 2)]) ;; range(*[1, 3]) | list ;; namespace(d.a) ;; namespace(_a=1)
namespace({'a': 1}, b=2) ;; namespace(a=1)['a'] ;; strftime_now('%Y é %% %z') ;; raise_exception('no') ;; dict(a=1, 2)
6 is divisibleby 3 ;; 6 is divisibleby(4) ;; 1 is not in n ;; none is sameas none ;; 0 is sameas false ;; 1 is eq 1.0
'trim' is filter ;; 'x' is test ;; 1 is odd is odd ;; 1 is nope ;; 1 | nope ;; 1 | nope if false ;; 1 | nope if true
dict(people[0], a=1, b=2, c=3, d=4, e=5, f=6, g=7, h=8, a2=9).h ;; tools, documents, add_generation_prompt, bos_token
"""

STATEMENTS = r"""
{% if 0 %}a{% elif '' %}b{% elif n %}c{% else %}d{% endif %} ;; {% if 1: %}a{% else: %}b{% endif %} ;; {% if 1 %}
{% endif %} ;; {% if 1 %}{% endfor %} ;; {% if %}{% endif %} ;; {% nope %} ;; {% do 1 %} ;; {{ }} ;; {{ 1 ;; {# a
{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}{% endfor %}
{% for x in n if x > 1 %}{{ loop.length, loop.previtem, loop.nextitem, loop.depth, loop.cycle('a', 'b') }}{% endfor %}
{% for p in people %}{{ loop.changed(p.age) }}{% endfor %} ;; {% for c in s %}[{{ c }}]{% endfor %}
{% for x in [] %}a{% else %}b{% endfor %} ;; {% for x in n if x > 5 %}a{% else %}b{{ x }}{% endfor %}
{% for x in n %}{{ x }}{% break %}{% else %}e{% endfor %} ;; {% for x in n %}{% continue %}{% else %}e{% endfor %}
{% for x in n %}{% if x == 1 %}{% continue %}{% endif %}{{ x }}{% if x == 2 %}{% break %}{% endif %}!{% endfor %}
{% for x in n %}{% for y in [] %}{% else %}{% break %}{% endfor %}{{ x }}{% endfor %} ;; {% break %}
{% for x in n %}{% macro m() %}{% break %}{% endmacro %}{% endfor %} ;; {% for x in none %}{% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }}{% endfor %} ;; {% for a, (b, c) in [(1, 'xy')] %}{{ c }}{% endfor %}
{% for a, b in [n] %}{% endfor %} ;; {% for x in 1, 2 %}{{ x }}{% endfor %} ;; {% for x in missing %}a{% endfor %}
{% for x in n %}{% set outer = loop %}{% for y in 'ab' %}{{ outer.index }}{{ loop.index }}{% endfor %}{% endfor %}
{% for x in n %}{% for y in n if loop.first %}{{ y }}{% endfor %}{% endfor %}
{% for x in n %}{{ loop(n) }}{% endfor %}
{% for t in tree recursive %}{{ t.v }}@{{ loop.depth }}({{ loop(t.kids) }}){% else %}-{% endfor %}
{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}{% set ns.done = x == 1 %}{% endfor %}
{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ loop.last }}{% set ns.done = true %}{% endfor %}
{% set x = 0 %}{% for i in n %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}{{ i }}
{% for i in n %}{% if loop.first %}{% set x = 1 %}{% endif %}[{{ x }}]{% endfor %}
{% if 1 %}{% set x = 1 %}{% endif %}{{ x }}
{% for i in [1] %}[{{ s }}]{% endfor %}{% set s = 1 %} ;; {% for i in [1] %}[{{ s }}]{% endfor %}{% set s = s %}
{% for i in [1] %}[{{ s }}]{% endfor %}{% if 1 %}{% set s = 1 %}{% else %}{% set s = 2 %}{% endif %}
{% set a, b = 1, 2 %}{{ b, a }} ;; {% set true = 1 %} ;; {% set d.x = 1 %}
{% set ns = namespace() %}{% set ns._a = 1 %}
{% set ns = namespace() %}{% set ns.a, b = 'xy' %}{% set ns.items %}z{% endset %}{{ ns.a, b, ns.items }}
{% set x | upper | trim %} a{% set y = 1 %} {% endset %}{{ x }}{{ y }} ;; {% filter upper %}a{{ s }}{% endfilter %}
{% for x in n %}{% set y %}a{% break %}{% endset %}b{% endfor %}
{% with s = 1, t = s %}{{ s }}{{ t }}{% endwith %}{{ t }}
{% generation %}{% set x = 1 %}{{ x }}{{ s }}{% endgeneration %}[{{ x }}]
{% set g = n | select %}{{ g | first }}{{ g | list }}{{ g | list }} ;; {% set j = joiner('|') %}{{ j() }}a{{ j() }}b
{% set a = 'x' * 300 + 'y' %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a[-2:], b[-2:], c[-2:], (b + b)[300:304] }}
{% set a = n * 9 + [0] %}{% set b = a + [1] %}{% set c = a + [a | length] %}{{ a[-1], b[-2:], c[-2:] }}
{% macro m(a, b=a ~ '!', c=none) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=3) }}{{ m() }}{{ m(b=missing, a=2) }}
{% macro m(a) %}{% endmacro %}{{ m(1, 2) }} ;; {% macro m(a) %}{% endmacro %}{{ m(1, a=2) }}
{% macro m(a=1, b) %}{% endmacro %}
{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, x=3) }} ;; {{ m() }}{% macro m() %}{% endmacro %}
{% macro f(k) %}{{ 1 if k < 2 else k * f(k - 1) | int }}{% endmacro %}{{ f(20) }}
{% macro m(s) %}[{{ s }}]{% endmacro %}{{ m() }}
{% macro a() %}{{ b() }}{{ x }}{% endmacro %}{% macro b() %}b{% endmacro %}{% set x=1 %}{{ a() }}{% set x=2 %}{{ a() }}
{% macro m() %}[{{ x }}{{ loop }}]{% set s = 1 %}{% endmacro %}{% for x in n %}{{ m() }}{% endfor %}{{ s }}
{% macro a(x) %}{% macro b() %}{{ x }}{% endmacro %}{{ b() }}{% endmacro %}{{ a(1) + '<' }}{{ a(2) | length }}
{% macro m(t) %}<{{ caller(t) }}>{% endmacro %}{% for x in n %}{% call(v) m(x) %}{{ v + x }}{% endcall %}{% endfor %}
{% macro m() %}{{ caller is defined }}{% endmacro %}{{ m() }}
{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}
{% if false %}{{ 1 | nope }}{{ 1 is nope }}{% endif %}a ;; {% if true %}{{ 1 | nope }}{% endif %}
{% if false %}{% for x in n %}{{ x | nope }}{% endfor %}{% endif %} ;; {% macro m() %}{{ 1 | nope }}{% endmacro %}
{% if false %}{% for x in n | nope %}{% endfor %}{% endif %}a ;; {% macro m() %}{{ s | wordwrap }}{% endmacro %}a
{% raw %}{{ a }}{% if %}{% endraw %} ;; {% raw %}a ;; a { b } {{ '{%' }} %} }} #} ;; {% set größe = 1 %}{{ größe }}
"""

VALUES = ["missing", "none", "true", "0", "-7", "2", "2.5", "''", "'Ab'", "[]", "n", "(3, 1)", "d", "d.keys()"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "~", "==", "!=", "<", ">=", "in", "not in", "and", "or"]
TESTS = """defined undefined none boolean integer float number string mapping iterable sequence callable true false odd
even lower upper escaped"""
FILTERS = """length list first last reverse|list string trim upper lower title int float abs round join tojson
items|list sort unique|list min max sum dictsort safe e select|list map('string')|list"""


def cases(table):
    return [case for line in table.strip().splitlines() for case in line.split(" ;; ")]


def outputs(expressions):
    return ["{{ " + expression + " }}" for expression in expressions]


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    folder = make_checkpoint(tmp_path_factory.mktemp("checkpoint"))
    oracle = load_oracle(folder)

    def check_sources(sources, variables=VARIABLES):
        request = {"messages": [message("user", "Hi")], "chat_template_kwargs": variables}
        results = run_driver([{"folder": folder, "source": source, "request": request} for source in sources])
        wrong, failures = [], 0
        for source, result in zip(sources, results, strict=True):
            expected = render_with_oracle(oracle, request, source)
            fails = isinstance(expected, Exception)
            failures += fails
            if result.get("text") != (None if fails else expected):
                wrong.append(f"{source!r}: expected {expected!r:.300}, found {result!r:.300}")
        assert not wrong, "\n".join(wrong)
        assert failures < 0.7 * len(sources)

    return check_sources


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_expressions(check):
    check(outputs(cases(EXPRESSIONS)))


def test_statements(check):
    check(cases(STATEMENTS))


def test_every_operator_on_every_pair_of_kinds(check):
    operands = VALUES[:-1]  # Views of a dict are sets to these operators, which is not supported.
    check(outputs(f"({a}) {op} ({b})" for a, op, b in itertools.product(operands, OPERATORS, operands)))


def test_every_filter_and_test_on_every_kind(check):
    uses = [f"is {name}" for name in TESTS.split()] + [f"| {name}" for name in FILTERS.split()]
    check(outputs(f"[({value}) {use}]" for value in VALUES for use in uses))


def test_slices(check):
    source = "{% for a in ends %}{% for b in ends %}{% for c in steps %}{{ x[a:b:c] }}|" + "{% endfor %}" * 3
    for value in ("", "aé🌍bc", [], [1, 2, 3, 4, 5]):
        check([source], {"x": value, "ends": [None, *range(-7, 8)], "steps": [None, 1, 2, -1, -3]})


def test_white_space_around_tags(check):
    rng = random.Random(2)
    spaces = ["", "", " ", "\t ", "\n", "\n  ", "  \n", "\r\n", "\r", "\n\n", "a", "a ", "\n b ", "\u3000", "\x0c"]

    def tag(opening, code, closing):
        before, after = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+" if closing != "}}" else ""])
        return f"{rng.choice(spaces)}{opening}{before} {code} {after}{closing}{rng.choice(spaces)}"

    pieces = [
        lambda: tag("{{", "'x\r\ny'", "}}"),
        lambda: tag("{#", "note", "#}"),
        lambda: tag("{%", "if true", "%}") + tag("{%", "endif", "%}"),
        lambda: tag("{%", "raw", "%}") + tag("{%", "endraw", "%}"),
    ]
    check(["".join(rng.choice(pieces)() for _ in range(3)) for _ in range(600)])


def test_scopes(check):
    rng = random.Random(3)

    def block(depth):
        return "".join(statement(depth) for _ in range(rng.randint(1, 3)))

    def statement(depth):
        a, b = rng.choice("snx"), rng.choice("snx")
        if depth == 0 or rng.random() < 0.4:
            return rng.choice([f"[{{{{ {a} }}}}]", f"{{% set {a} = {rng.randrange(99)} %}}", f"{{% set {a} = {b} %}}"])
        opening, closing = rng.choice(
            [
                (f"if {a} is number", "endif %}"),
                ("for i in [1, 2]", "endfor %}"),
                (f"for {a} in [{b}]", "endfor %}"),
                (f"with {a} = {b}", "endwith %}"),
                (f"set {a}", "endset %}"),
                ("generation", "endgeneration %}"),
                (f"macro m{depth}({a}=7)", f"endmacro %}}{{{{ m{depth}() }}}}"),
            ]
        )
        return f"{{% {opening} %}}{block(depth - 1)}{{% {closing}"

    check([block(3) for _ in range(400)], {"s": "S", "n": 0})


def test_floats(check):
    rng = random.Random(4)
    numbers = [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(1000)]
    numbers += [round(rng.uniform(-9, 9), rng.randrange(6)) * 10.0 ** rng.randint(-8, 20) for _ in range(1000)]
    sources = ["{{ x }}", "{{ x | tojson }}", "{{ x | map('string') | map('float') | map('round', 2) | list }}"]
    check([*sources, "{% for a in x[1000:] %}{{ a // 0.3, a % -0.7 }}{% endfor %}"], {"x": numbers})


def test_characters(check):
    """Blocks that no recent version of Unicode has changed."""
    blocks = [(0, 0x180), (0x1C4, 0x1D0), (0x386, 0x3CF), (0x400, 0x460), (0x1E00, 0x1F00), (0x2000, 0x2070)]
    blocks += [(0x3000, 0x3004), (0xFB00, 0xFB07), (0x1F600, 0x1F604)]
    characters = [chr(c) for begin, end in blocks for c in range(begin, end)]
    uses = ["[c]", "c | tojson", "c | tojson(true)", "c | upper", "c | lower", "c.title()", "c.strip()", "c.isalpha()"]
    sources = ["{% for c in x %}" + use + "{% endfor %}" for use in outputs([*uses, "c.splitlines()"])]
    check(sources, {"x": characters})

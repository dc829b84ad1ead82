// Each expected text is what Jinja 3.1 renders under transformers.
#include <gtest/gtest.h>

#include "runtime/jinja/render.h"

namespace treadle::jinja {
namespace {

TEST(JinjaStatement, TrimsAroundTags) {
  EXPECT_EQ(render("a\n  {% if true %}\n  b\n  {% endif %}\nc\n"), "a\n  b\nc");
  EXPECT_EQ(render("a {% if true %} b {% endif %} c"), "a  b  c");
  EXPECT_EQ(render("  {{ 1 }}\n  {# note #}\nx"), "  1\nx");
  EXPECT_EQ(render("a \n {{- 1 -}} \n b {#- note -#} c"), "a1bc");
  EXPECT_EQ(render("  {%+ if true +%}\nx{% endif %}\n\n"), "  \nx");
  EXPECT_EQ(render("{% if true %}\n  {% if true %}x{% endif %}  {% endif %}y"), "x  y");
}

TEST(JinjaStatement, ReadsEveryLineEnding) {
  EXPECT_EQ(render("{% if true %}\r\na\r\n  {% endif %}\r\nb\rc{{ 'd\r\ne' }}\r\n"), "a\nb\ncd\ne");
}

TEST(JinjaStatement, KeepsRawText) {
  EXPECT_EQ(render("a\n  {% raw %}\n{{ b }} {% if %}\n  {% endraw %}\nc"), "a\n\n{{ b }} {% if %}\nc");
  EXPECT_EQ(render("{%- raw -%} {# x #} {%- endraw -%} y"), "{# x #}y");
}

TEST(JinjaStatement, ReadsLiterals) {
  EXPECT_EQ(render(R"({{ 'a\tb\x41\u00e9\101\q' "c" }})"), "a\tbAéA\\qc");
  EXPECT_EQ(render("{{ '}}' }}{{ {'a': {'b': 1}} }}"), "}}{'a': {'b': 1}}");
  EXPECT_EQ(render("{{ 1_000, 0x1F, 0b11, 1e3, 2.5e-1, none, True }}"), "(1000, 31, 3, 1000.0, 0.25, None, True)");
  EXPECT_EQ(render("{{ [[1, 2]].0.1 }} {{ () }} {{ (1,) }} {{ [1, 2,] }}"), "2 () (1,) [1, 2]");
}

TEST(JinjaStatement, Branches) {
  EXPECT_EQ(render("{% for n in [1, 2, 3] %}{% if n == 1 %}a{% elif n == 2 %}b{% else %}c{% endif %}{% endfor %}"),
            "abc");
  EXPECT_EQ(render("{{ 'a' if false }}|{{ 'a' if false else 'b' if false else 'c' }}"), "|c");
}

TEST(JinjaStatement, Loops) {
  EXPECT_EQ(render("{% for c in 'aé' %}{{ loop.index, loop.revindex0, loop.first, loop.last }}{% endfor %}"),
            "(1, 1, True, False)(2, 0, False, True)");
  EXPECT_EQ(render("{% for n in [1, 2, 3] %}{{ loop.previtem }}<{{ n }}>{{ loop.nextitem }} {% endfor %}"),
            "<1>2 1<2>3 2<3> ");
  EXPECT_EQ(render("{% for n in range(7) if n is odd %}{{ n }}/{{ loop.length }} {% endfor %}"), "1/3 3/3 5/3 ");
  EXPECT_EQ(render("{% for k, (a, b) in {'x': [1, 2]}.items() %}{{ k ~ a ~ b }}{% endfor %}"), "x12");
  EXPECT_EQ(render("{% for n in [1, 1, 2] %}{{ loop.cycle('a', 'b') }}{{ loop.changed(n) }} {% endfor %}"),
            "aTrue bFalse aTrue ");
  EXPECT_EQ(render("{% for n in missing %}x{% else %}empty{% endfor %}"), "empty");
  EXPECT_EQ(render("{% for n in [1] %}x{% else %}empty{% endfor %}"), "x");
  EXPECT_EQ(render("{% for n in [1] %}{% break %}{% else %}empty{% endfor %}"), "empty");
  EXPECT_EQ(render("{% for n in [1] %}{% continue %}{% else %}empty{% endfor %}"), "empty");
  EXPECT_EQ(render("{% for n in range(9) %}{% if n == 1 %}{% continue %}{% elif n == 3 %}{% break %}{% endif %}{{ n "
                   "}}{% endfor %}"),
            "02");
  EXPECT_EQ(render("{% for n in [1, [2, [3]]] recursive %}{{ loop(n) if n is iterable else n ~ '@' ~ loop.depth }} {% "
                   "endfor %}"),
            "1@1 2@2 3@3   ");
}

TEST(JinjaStatement, KeepsScopesApart) {
  EXPECT_EQ(render("{% set x = 0 %}{% for n in [1, 2] %}{% set x = x + n %}{{ x }}{% endfor %}{{ x }}"), "120");
  EXPECT_EQ(render("{% if true %}{% set x, y = 1, 2 %}{% endif %}{{ x }}{{ y }}"), "12");
  EXPECT_EQ(render("{% set ns = namespace(x=0) %}{% for n in [1, 2] %}{% set ns.x = ns.x + n %}{% endfor %}{{ ns.x }}"),
            "3");
  EXPECT_EQ(render("{% set x = 1 %}{% with x = 2, y = x %}{{ x }}{{ y }}{% endwith %}{{ x }}{{ y }}"), "211");
  EXPECT_EQ(
      render(
          "{% macro m() %}[{{ n }}{{ late }}]{% endmacro %}{% set late = 1 %}{% for n in [5] %}{{ m() }}{% endfor %}"),
      "[1]");
}

TEST(JinjaStatement, CapturesBlocks) {
  EXPECT_EQ(render("{% set x | trim | upper %} a{% set y = 1 %}{{ y }} {% endset %}[{{ x }}{{ y }}]"), "[A1]");
  EXPECT_EQ(render("{% filter replace('a', 'b') | upper %}aca{% endfilter %}"), "BCB");
  EXPECT_EQ(render("{% generation %}\n  a{{ 1 }}{% endgeneration %}b"), "  a1b");
}

TEST(JinjaStatement, CallsMacros) {
  EXPECT_EQ(render("{% macro m(a, b=a + 1, c=0) %}{{ a, b, c }}{% endmacro %}{{ m(1) }}{{ m(1, c=5) }}"),
            "(1, 2, 0)(1, 2, 5)");
  EXPECT_EQ(render("{% macro m(a, b) %}{{ b is defined }}{% endmacro %}{{ m(1) }} {{ m(*[1], **{'b': 2}) }}"),
            "False True");
  EXPECT_EQ(render("{% macro m(a) %}{{ varargs }}{{ kwargs }}{% endmacro %}{{ m(1, 2, z=3) }}"), "(2,){'z': 3}");
  EXPECT_EQ(render("{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(3) | length }}"), "4");
  EXPECT_EQ(render("{% macro m() %}<{{ caller(2) }}>{% endmacro %}{% call(n) m() %}{{ n * 2 }}{% endcall %}"), "<4>");
}

}  // namespace
}  // namespace treadle::jinja

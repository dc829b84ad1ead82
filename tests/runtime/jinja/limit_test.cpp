#include <gtest/gtest.h>

#include "runtime/jinja/render.h"
#include "support/testing.h"

namespace treadle::jinja {
namespace {

std::string repeated(std::string_view text, size_t count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

// Sets ns.v to `start`, and then `count` times to `next`.
std::string iterated(std::string_view start, std::string_view next, int count) {
  return cat("{% set ns = namespace(v=", start, ") %}{% for i in range(", count, ") %}{% set ns.v = ", next,
             " %}{% endfor %}");
}

TEST(JinjaLimit, SourceSize) { EXPECT_ERROR(render(std::string(kMaxSourceBytes + 1, 'a')), "524288"); }

TEST(JinjaLimit, SyntaxDepth) {
  EXPECT_EQ(render("{{" + repeated("(", 150) + "1" + repeated(")", 150) + "}}"), "1");
  for (const char* opening : {"(", "[", "-", "not ", "f(", "a[", "1 if 1 else ", "1 + ", "a.", "a | ", "1 or "}) {
    EXPECT_ERROR(render("{{ " + repeated(opening, 20'000) + "a" + repeated(")", 20'000) + " }}"), "limit of 200")
        << opening;
  }
  EXPECT_ERROR(render(repeated("{% if 1 %}", 20'000)), "limit of 200");
  EXPECT_EQ(render("{% if 0 %}" + repeated("{% elif 0 %}", 20'000) + "{% else %}a{% endif %}"), "a");
}

TEST(JinjaLimit, Recursion) {
  EXPECT_EQ(render("{% macro m(n) %}{% if n %}{{ m(n - 1) }}{% else %}a{% endif %}{% endmacro %}{{ m(300) }}"), "a");
  EXPECT_ERROR(render("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "limit of 1500");
  EXPECT_ERROR(render("{% macro m(a=m()) %}{% endmacro %}{{ m() }}"), "limit of 1500");
  EXPECT_ERROR(render("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}"), "limit of 1500");
  EXPECT_ERROR(render("{{ 'a' | map(*['map'] * 100000) }}"), "255 arguments");
}

TEST(JinjaLimit, ValueDepth) {
  for (const char* wrap : {"[ns.v]", "{1: ns.v}", "[ns.v].count"}) {
    EXPECT_ERROR(render(iterated("0", wrap, 1000)), "limit of 300") << wrap;
  }
  // Freeing a long chain of namespaces must not recurse.
  EXPECT_EQ(render(iterated("0", "namespace(next=ns.v)", 80'000) + "a"), "a");
}

TEST(JinjaLimit, Steps) {
  EXPECT_ERROR(render("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"), "steps");
  EXPECT_ERROR(render("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(99) }}"), "steps");
  // Work inside one operation counts too.
  EXPECT_ERROR(render(iterated("0", "[ns.v, ns.v]", 99) + "{{ ns.v == ns.v }}"), "steps");
  EXPECT_ERROR(render(iterated("0", "[ns.v, ns.v]", 99) + "{{ ns.v | tojson }}"), "steps");
  EXPECT_ERROR(render("{% set s = 'a' * 9999999 %}" + iterated("0", "'b' in s", 99'999)), "steps");
}

TEST(JinjaLimit, Sizes) {
  EXPECT_ERROR(render("{{ 'ab' * 9223372036854775807 }}"), "64 MiB");
  EXPECT_ERROR(render("{{ 'a' | center(10 ** 12) }}"), "64 MiB");
  EXPECT_ERROR(render(iterated("'a'", "ns.v + ns.v", 99)), "64 MiB");
  EXPECT_ERROR(render("{% set s = 'a' * 999999 %}{% for a in range(999) %}{{ s }}{% endfor %}"), "64 MiB");
  EXPECT_ERROR(render(iterated("[]", "ns.v + ['a' * 999999]", 999)), "memory limit");
  EXPECT_ERROR(render("{{ [1, 2] * 10 ** 18 }}"), "1048576 items");
  EXPECT_ERROR(render("{{ range(100001) }}"), "100000");
}

TEST(JinjaLimit, Integers) {
  for (const char* sum :
       {"2 ** 63", "2 ** 62 * 2", "(-2) ** 63 // -1", "-((-2) ** 63)", "1e30 | int", "99999999999999999999"}) {
    EXPECT_ERROR(render(cat("{{ ", sum, " }}")), "64 bits") << sum;
  }
  EXPECT_EQ(render("{{ [1, 2][::(-2) ** 63] }} {{ 'ab'[(-2) ** 63:] }} {{ (-2) ** 63 % -1 }}"), "[2] ab 0");
}

// The step limit grows only linearly with the input, so copying the text at each turn would pass it.
TEST(JinjaLimit, GatheringALongConversationTakesLinearWork) {
  Items turns(2000, Text("a short turn", Origin::kRequest));
  turns[0] = Text(std::string(size_t{10} << 20U, 'x'), Origin::kRequest);
  const std::string text = render(
      "{% set ns = namespace(all='') %}{% for turn in turns %}"
      "{% set ns.all = ns.all + '<' + turn.split('</think>')[-1] | trim + '>' %}{% if turns[0][-1] != 'x' %}?{% endif "
      "%}"
      "{% endfor %}{{ ns.all | tojson }}",
      Value::dict({{Text("turns"), Value::sequence(turns)}}));
  EXPECT_EQ(text.size(), (size_t{10} << 20U) + 1999 * 12 + 2000 * 2 + 2);
}

}  // namespace
}  // namespace treadle::jinja

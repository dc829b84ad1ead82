#include <gtest/gtest.h>

#include "runtime/jinja/render.h"

namespace treadle::jinja {
namespace {

// Renders with `s` from the request, and puts « and » around each span that is marked as the request's.
std::string marked(std::string_view source, std::string_view s) {
  const Text text = Template(source, "test.jinja").render(Value::dict({{Text("s"), Text(s, Origin::kRequest)}}));
  std::string shown;
  size_t at = 0;
  for (const auto [begin, end] : text.request_spans()) {
    shown += cat(text.slice(at, begin).view(), "«", text.slice(begin, end).view(), "»");
    at = end;
  }
  return cat(shown, text.slice(at).view());
}

TEST(JinjaOrigin, SurvivesJoining) {
  EXPECT_EQ(marked("a{{ s }}{{ s }}b", "x"), "a«xx»b");
  EXPECT_EQ(marked("{{ '<' + s + '>' ~ s ~ 1 }}", "x"), "<«x»>«x»1");
  EXPECT_EQ(marked("{{ (s + '-') * 3 }}", "x"), "«x»-«x»-«x»-");
  EXPECT_EQ(marked("{{ ['a', s] | join('-') }} {{ s.join('ab') }}", "x"), "a-«x» a«x»b");
  EXPECT_EQ(marked("{{ '<%s>' % s }} {{ '<{:>2}>'.format(s) }}", "x"), "<«x»> < «x»>");
  EXPECT_EQ(marked("{{ s % 'a' }} {{ '<' + s + '>' }}", "x%sy"), "«x»a«y» <«x%sy»>");
  EXPECT_EQ(marked("a{{ s }}b", ""), "ab");
}

TEST(JinjaOrigin, SurvivesCutting) {
  EXPECT_EQ(marked("{{ ('ab' + s + 'cd')[1:-1] }}", "é"), "b«é»c");
  EXPECT_EQ(marked("{{ ('a' + s)[::-1] }}", "xé"), "«éx»a");
  EXPECT_EQ(marked("{{ (' a' + s) | trim }}.", "x \n"), "a«x».");
  EXPECT_EQ(marked("{{ ('a' + s + 'b').split(',') | join('|') }}", "x,y"), "a«x»|«y»b");
  EXPECT_EQ(marked("{{ s.partition(',') | join('|') }}", "x,y"), "«x»|«,»|«y»");
  EXPECT_EQ(marked("{% for c in s + 'a' %}{{ c }}|{% endfor %}", "xé"), "«x»|«é»|a|");
}

TEST(JinjaOrigin, SurvivesRewriting) {
  EXPECT_EQ(marked("{{ s.replace('<image>', '<|img|>') }}", "x<image>y"), "«x»<|img|>«y»");
  EXPECT_EQ(marked("{{ 'a?b' | replace('?', s) }}", "x"), "a«x»b");
  EXPECT_EQ(marked("{{ s.replace('/think', '') }}", "<|e/thinknd|>"), "«<|end|>»");
  EXPECT_EQ(marked("{{ ('a' + s + 'b') | upper }}", "ßx"), "A«SSX»B");
  EXPECT_EQ(marked("{{ s | indent(1) }}", "x\ny"), "«x»\n «y»");
  EXPECT_EQ(marked("{{ ('<' + s) | e }}", "<"), "&lt;«&lt;»");
  EXPECT_EQ(marked("{{ strftime_now(s) }}{{ strftime_now('a') }}", "x%%"), "«x%»a");
}

TEST(JinjaOrigin, SurvivesPrinting) {
  EXPECT_EQ(marked("{{ {s: [s, 'a']} | tojson }}", "x\"y"), R"({"«x\"y»": ["«x\"y»", "a"]})");
  EXPECT_EQ(marked("{{ [s, 'a'] }}", "x\n"), R"(['«x\n»', 'a'])");
}

TEST(JinjaOrigin, SurvivesBlocksAndMacros) {
  EXPECT_EQ(marked("{% set t %}a{{ s }}{% endset %}{% macro m(v) %}{{ v }}b{% endmacro %}{{ m(t) }}", "x"), "a«x»b");
}

TEST(JinjaOrigin, AppendingLeavesEarlierValuesAlone) {
  EXPECT_EQ(
      marked("{% set a = 'a' + s %}{% set b = a + s %}{% set c = a + 'c' %}{{ a }}|{{ b }}|{{ c }}|{{ b + b }}", "x"),
      "a«x»|a«xx»|a«x»c|a«xx»a«xx»");
}

TEST(JinjaOrigin, BytesThatAreNotUtf8PassThrough) {
  EXPECT_EQ(marked("{{ s | trim | upper }}{{ s | length }}{{ s[-1] }}", "x\xFF\xE2\x82"), "«X\xFF\xE2\x82»4«\x82»");
}

}  // namespace
}  // namespace treadle::jinja

#include <gtest/gtest.h>

#include "runtime/jinja/render.h"
#include "support/testing.h"

namespace treadle::jinja {
namespace {

TEST(JinjaError, SyntaxErrorsGiveTheLine) {
  EXPECT_ERROR(render("a\r\n{# \n #}\n{{ 1 + }}"), "test.jinja, line 4: expected an expression, but found '}}'");
  EXPECT_ERROR(render("\n{% if a %}\n\n"), "line 2", "'if' has no 'endif'");
  EXPECT_ERROR(render("{% for a in b %}\n{% endif %}"), "line 2", "'endif' matches no open tag");
  EXPECT_ERROR(render("\n{{ 'a\n\n"), "line 2", "closing quote");
  EXPECT_ERROR(render("\n{{ f(1 }}\n\n"), "line 2", "bracket");
  EXPECT_ERROR(render("{# a"), "'#}'");
  EXPECT_ERROR(render("{% raw %}"), "endraw");
  EXPECT_ERROR(render("{{ a ? b }}"), "'?'");
  EXPECT_ERROR(render(R"({{ '\u12' }})"), R"(\u12)");
  EXPECT_ERROR(render("{% for a in b %}{% macro m() %}{% break %}{% endmacro %}{% endfor %}"), "'break'");
  EXPECT_ERROR(render("{% do a %}"), "'do' is not supported");
}

TEST(JinjaError, RenderingErrorsGiveTheLine) {
  EXPECT_ERROR(render("\n{{ 'a\n' + none }}"), "test.jinja, line 3: cannot compute str + NoneType");
  EXPECT_ERROR(render("{% macro m() %}\n{{ 1 // 0 }}{% endmacro %}\n{{ m() }}"), "line 2", "division by zero");
  EXPECT_ERROR(render("{% macro m() %}a{% endmacro %}\n\n{{ m() + 1 }}"), "line 3");
  EXPECT_ERROR(render("{{ a.b }}"), "'a' is undefined");
  EXPECT_ERROR(render("{{ 'a' + {}.content }}"), "the dict has no 'content'");
  EXPECT_ERROR(render("{% for a in none %}{% endfor %}"), "loop over", "NoneType");
  EXPECT_ERROR(render("{% set a, b = [1] %}"), "1 values into 2 names");
  EXPECT_ERROR(render("{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}"), "'m' takes 1 arguments");
  EXPECT_ERROR(render("{% macro m(a) %}{% endmacro %}{{ m(b=2) }}"), "'m'", "'b'");
  EXPECT_ERROR(render("{{ 1 < 'a' }}"), "int and str");
}

TEST(JinjaError, UnknownFilterFailsOnlyWhenReached) {
  EXPECT_EQ(render("{% if false %}{{ 1 | nope }}{% endif %}a"), "a");
  EXPECT_ERROR(render("{{ 1 | nope }}"), "filter 'nope'");
}

TEST(JinjaError, RaiseExceptionGivesItsMessage) {
  EXPECT_ERROR(render("\n{{ raise_exception('Roles must ' ~ 'alternate') }}"), "line 2: Roles must alternate");
}

TEST(JinjaError, NothingReachesAFileOrChangesAValue) {
  for (const char* tag : {"include 'a'", "import 'a' as a", "from 'a' import b", "extends 'a'"}) {
    EXPECT_ERROR(render(cat("{% ", tag, " %}")), "cannot read files");
  }
  EXPECT_ERROR(render("{{ [].append(1) }}"), "no 'append'");
  EXPECT_ERROR(render("{% set d = {} %}{% set d.a = 1 %}"), "namespace");
}

TEST(JinjaError, LoopsAndMacrosDoNotOutliveTheirBlock) {
  const std::string start = "{% set ns = namespace() %}{% for a in [1] recursive %}";
  EXPECT_ERROR(render(start + "{% set ns.f = loop %}{% endfor %}{{ ns.f([]) }}"), "only while it runs");
  EXPECT_ERROR(render(start + "{% set ns.f = loop %}{% endfor %}{{ ns.f.index }}"), "has ended");
  EXPECT_ERROR(render(start + "{% macro m() %}{% endmacro %}{% set ns.f = m %}{% endfor %}{{ ns.f() }}"), "has ended");
}

}  // namespace
}  // namespace treadle::jinja

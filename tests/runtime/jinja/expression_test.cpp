// Each expected text is what Jinja 3.1 renders under transformers.
#include <gtest/gtest.h>

#include "runtime/jinja/render.h"

namespace treadle::jinja {
namespace {

std::string print(std::string_view expression) { return render(cat("{{ ", expression, " }}")); }

TEST(JinjaExpression, Computes) {
  EXPECT_EQ(print("1 + 2 * 3, 7 // 2, -7 // 2, -7 % 3, 7 / 2, 4 / 2"), "(7, 3, -4, 2, 3.5, 2.0)");
  EXPECT_EQ(print("2 ** 3 ** 2, -2 ** 2, 2 ** -1, -7.5 // 2, -7.5 % 2, true + 1"), "(64, 4, 0.5, -4.0, 0.5, 2)");
  EXPECT_EQ(print("'ab' * 2 ~ 1 ~ none, [1] + [2] * 2, 'a' + 'b ' | trim + 'c'"), "('abab1None', [1, 2, 2], 'abc')");
  EXPECT_EQ(print("0 or 'a', 1 and [], not 1 == 2, not none is none"), "('a', [], True, False)");
}

TEST(JinjaExpression, Compares) {
  EXPECT_EQ(print("1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, '1' == 1, 'z' < 'é', [1, 2] < [1, 3]"),
            "(True, False, True, False, True, True)");
  EXPECT_EQ(print("{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, [1] == (1,)"), "(True, False)");
  EXPECT_EQ(print("'b' in 'abc', 2 not in [1], 'a' in {'a': 0}, 0 in {'a': 0}"), "(True, True, True, False)");
}

TEST(JinjaExpression, PrintsAsPython) {
  EXPECT_EQ(print("[none, true, 1.0, 1e16, 1e15, 0.0001, 0.00001, 0.1 + 0.2, -0.0]"),
            "[None, True, 1.0, 1e+16, 1000000000000000.0, 0.0001, 1e-05, 0.30000000000000004, -0.0]");
  EXPECT_EQ(print(R"(["it's", 'a"b\'', 'é\n\x00\xa0\u200b😀'])"), R"(["it's", 'a"b\'', 'é\n\x00\xa0\u200b😀'])");
  EXPECT_EQ(print("{'a': [1, (2, 3)], 4: {}}, {'a': 1}.items()"),
            "({'a': [1, (2, 3)], 4: {}}, dict_items([('a', 1)]))");
}

TEST(JinjaExpression, TreatsUndefinedAsJinja) {
  EXPECT_EQ(print("x ~ {}.y ~ [][0] ~ none.z ~ '.'"), ".");
  EXPECT_EQ(print("x | length, x | list, x | trim, x | default(1), none | default(1), '' | d(1, true)"),
            "(0, [], '', 1, None, 1)");
  EXPECT_EQ(print("x == y, x == none, 1 in x, x is iterable, x is mapping, not x"),
            "(True, False, False, True, False, True)");
}

TEST(JinjaExpression, IndexesAndSlices) {
  EXPECT_EQ(print("'héllo'[1], 'héllo'[-4], 'héllo'[1:-1], 'héllo'[::-2], 'hé'[-9:9], 'héllo' | length"),
            "('é', 'é', 'éll', 'olh', 'hé', 5)");
  EXPECT_EQ(print("[1, 2, 3][-1], [1, 2, 3][1:], [1, 2, 3][::-1], [1, 2, 3][5:0:-2], [1][3] is defined"),
            "(3, [2, 3], [3, 2, 1], [3], False)");
  EXPECT_EQ(print("{'items': 1}['items'], {'items': 1}.items is callable, {'pop': 1}.pop is defined"),
            "(1, True, False)");
}

TEST(JinjaExpression, HasStringMethods) {
  EXPECT_EQ(print(R"(' \u3000a b\n'.strip(), 'éxaé'.lstrip('xé'), 'a\n\n'.rstrip('\n'))"), "('a b', 'aé', 'a')");
  EXPECT_EQ(print("' a  b c '.split(), ' a  b c '.split(none, 1), ' a b c '.rsplit(none, 1)"),
            "(['a', 'b', 'c'], ['a', 'b c '], [' a b', 'c'])");
  EXPECT_EQ(print(R"('a,b,,c'.split(','), 'aaa'.rsplit('aa', 1), 'a\r\nb\n'.splitlines())"),
            "(['a', 'b', '', 'c'], ['a', ''], ['a', 'b'])");
  EXPECT_EQ(print("'abc'.startswith(('x', 'a')), 'abc'.endswith('b'), 'abc'.startswith('b', 1)"),
            "(True, False, True)");
  EXPECT_EQ(print("'éabab'.find('b'), 'éabab'.rfind('a'), 'éabab'.find('b', 3), 'a'.find('z'), 'aaa'.count('aa')"),
            "(2, 3, 4, -1, 1)");
  EXPECT_EQ(print("'aaa'.replace('a', 'b', 2), 'aé'.replace('', '-'), '-'.join(['a', 'b'])"),
            "('bba', '-a-é-', 'a-b')");
  EXPECT_EQ(print(R"('straße É'.upper(), 'ÉA'.lower(), "it's a_b".title(), 'aB c'.capitalize())"),
            R"(('STRASSE É', 'éa', "It'S A_B", 'Ab c'))");
  EXPECT_EQ(print("'a=b=c'.partition('='), 'a'.rpartition('='), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')"),
            "(('a', '=', 'b=c'), ('', '', 'a'), 'b', 'ab')");
  EXPECT_EQ(print("'12'.isdigit(), ''.isalpha(), 'a1'.islower(), '-5'.zfill(4), 'é'.center(4, '*'), 'a'.rjust(2)"),
            "(True, False, True, '-005', '*é**', ' a')");
}

TEST(JinjaExpression, HasListAndDictMethods) {
  EXPECT_EQ(print("{'a': 1}.get('a'), {}.get('a'), {}.get('a', 2), {'a': 1}.values() | list"), "(1, None, 2, [1])");
  EXPECT_EQ(print("[1, 2, 2].index(2), [1, 2, 2].count(2), dict({'a': 1}, b=2, a=3), range(5, 0, -2) | list"),
            "(1, 2, {'a': 3, 'b': 2}, [5, 3, 1])");
}

TEST(JinjaExpression, Formats) {
  EXPECT_EQ(print("'%s %r %d%% %05.1f %-3s| %x' % ([1], 'a', 2.7, -2.25, 'é', 255)"), "[1] 'a' 2% -02.2 é  | ff");
  EXPECT_EQ(print("'%(a)s' % {'a': 1}, '%s-%s' | format(1, 2)"), "('1', '1-2')");
  EXPECT_EQ(print("'{} {{}} {!r} {n:>4} {m.k}'.format(1, 'a', n='é', m={'k': 2})"), "1 {} 'a'    é 2");
  EXPECT_EQ(print("'{1:.2f} {0:,} {0:08d} {2:*^4}'.format(12345, 2.675, 'a')"), "2.67 12,345 00012345 *a**");
}

TEST(JinjaExpression, HasScalarFilters) {
  EXPECT_EQ(print("' 42 ' | int, '4.7' | int, 'x' | int(7), -4.7 | int, '1e2' | float, -3 | abs"),
            "(42, 4, 7, -4, 100.0, 3)");
  EXPECT_EQ(print("2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 1250 | round(-2)"), "(2.0, 2.67, 3.0, 1200)");
  EXPECT_EQ(print(R"('a\n\nb\n' | indent(2), 'a\n\nb' | indent('>', true, true))"), R"(('a\n\n  b\n', '>a\n>\n>b'))");
  EXPECT_EQ(print(R"("it's a-b" | title, 'one two three four' | truncate(12, leeway=0), 'a b_c, d' | wordcount)"),
            R"(("It's A-B", 'one two...', 3))");
  EXPECT_EQ(print("'<a>' | e | e ~ ('<' + '<' | safe) ~ ('<' ~ '<' | safe)"), "&lt;a&gt;&lt;<<<");
}

TEST(JinjaExpression, HasSequenceFilters) {
  EXPECT_EQ(print("[1, 2] | first, 'aé' | last, [] | first is defined, [1, none] | join('-'), 'ab' | reverse"),
            "(1, 'é', False, '1-None', 'ba')");
  EXPECT_EQ(print("[0, 1, 2] | select | list, [0, 1, 2] | reject('gt', 0) | list, none | select | list"),
            "([1, 2], [0], [])");
  EXPECT_EQ(print("[{'a': {'b': 1}}, {'a': {}}] | selectattr('a.b', 'defined') | list"), "[{'a': {'b': 1}}]");
  EXPECT_EQ(print("[{'a': 1}, {}] | map(attribute='a', default=0) | list, ['a'] | map('replace', 'a', 'b') | list"),
            "([1, 0], ['b'])");
  EXPECT_EQ(print("'yes' if [] | select else 'no'"), "yes");
  EXPECT_EQ(print("['b', 'A', 'a'] | sort, ['b', 'A', 'a'] | sort(reverse=true), ['b', 'A', 'a'] | unique | list"),
            "(['A', 'a', 'b'], ['b', 'A', 'a'], ['b', 'A'])");
  EXPECT_EQ(print("{'b': 1, 'a': 2} | dictsort, {'b': 1, 'a': 2} | dictsort(by='value'), {'a': 1} | items | list"),
            "([('a', 2), ('b', 1)], [('b', 1), ('a', 2)], [('a', 1)])");
  EXPECT_EQ(print("[3, 1, 2] | min, ['a', 'B'] | max, [{'n': 1}, {'n': 2}] | sum('n'), [1, 2, 3] | batch(2, 0) | list"),
            "(1, 'B', 3, [[1, 2], [3, 0]])");
  EXPECT_EQ(print("[[1, 'a'], [2, 'b'], [1, 'c']] | groupby(0)"), "[(1, [[1, 'a'], [1, 'c']]), (2, [[2, 'b']])]");
}

TEST(JinjaExpression, HasTests) {
  EXPECT_EQ(print("true is number, true is integer, 1 is true, 1.0 is float, none is none, {} is mapping"),
            "(True, False, False, True, True, True)");
  EXPECT_EQ(print("'a' is sequence, {} is iterable, none is iterable, 6 is divisibleby 3, 1 is not in [1]"),
            "(True, True, False, True, False)");
  EXPECT_EQ(print("false is sameas false, 0 is sameas false, 'a' is lower, 'trim' is filter, 'nope' is test"),
            "(True, False, True, True, False)");
}

TEST(JinjaExpression, WritesJsonAsTransformers) {
  EXPECT_EQ(print(R"({'b': [1, 2.0, none, true], 'a': '<é>"\n\x01', 3: ()} | tojson)"),
            R"({"b": [1, 2.0, null, true], "a": "<é>\"\n\u0001", "3": []})");
  EXPECT_EQ(print("{'a': [1, {}], 'b': []} | tojson(indent=2)"), "{\n  \"a\": [\n    1,\n    {}\n  ],\n  \"b\": []\n}");
  EXPECT_EQ(print("{'b': 'é😀', 'a': [1, 2]} | tojson(ensure_ascii=true, sort_keys=true, separators=(',', ':'))"),
            R"({"a":[1,2],"b":"\u00e9\ud83d\ude00"})");
}

}  // namespace
}  // namespace treadle::jinja

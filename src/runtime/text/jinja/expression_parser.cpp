#include "runtime/text/jinja/expression_parser.h"

#include <algorithm>

#include "support/error.h"

namespace treadle::jinja {
namespace {

using Kind = Expression::Kind;

// A long chain such as a + b + c... is parsed by a loop, but makes a tree as deep as any nesting.
void add_operand(Expression& parent, Expression operand) {
  if (operand.height >= kMaxSyntaxDepth) Nesting::refuse(kMaxSyntaxDepth, "tags and expressions");
  parent.height = std::max(parent.height, operand.height + 1);
  parent.operands.push_back(std::move(operand));
}

}  // namespace

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  line_ = lexeme.line;
  if (lexeme.kind != Lexeme::Kind::kEnd) ++at_;
  return lexeme;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Lexeme::Kind::kName || lexeme.kind == Lexeme::Kind::kSymbol) && lexeme.spelling == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse(cat("'", word, "'"));
}

void ExpressionParser::expect(Lexeme::Kind kind, std::string_view description) {
  if (peek().kind != kind) refuse(description);
  next();
}

Text ExpressionParser::expect_name() {
  if (peek().kind != Lexeme::Kind::kName) refuse("a name");
  return Text(next().spelling);
}

void ExpressionParser::refuse(std::string_view expected) {
  const Lexeme& found = next();
  if (found.literal.is_text()) fail("expected ", expected, ", but found a string");
  fail("expected ", expected, ", but found '", found.spelling.substr(0, kMaxNameBytes), "'");
}

bool ExpressionParser::mentions(std::string_view name, size_t position) const {
  return std::ranges::any_of(lexemes_.subspan(position, at_ - position), [name](const Lexeme& lexeme) {
    return lexeme.kind == Lexeme::Kind::kName && lexeme.spelling == name;
  });
}

Expression ExpressionParser::leaf(Kind kind, Value value) const {
  return {.kind = kind, .line = line_, .value = std::move(value)};
}

Expression ExpressionParser::wrap(Kind kind, Expression operand, Value name) const {
  Expression parent = leaf(kind, std::move(name));
  add_operand(parent, std::move(operand));
  return parent;
}

Expression ExpressionParser::expression_list(bool allow_conditional) {
  const Level item = allow_conditional ? &ExpressionParser::expression : &ExpressionParser::logical_or;
  Expression first = (this->*item)();
  if (!sees(",")) return first;
  Expression tuple = wrap(Kind::kTuple, std::move(first));
  while (accept(",") && peek().kind != Lexeme::Kind::kEndTag && peek().kind != Lexeme::Kind::kEndPrint && !sees(")")) {
    add_operand(tuple, (this->*item)());
  }
  return tuple;
}

Expression ExpressionParser::target() {
  const Nesting nesting = nest();
  Expression first = single_target();
  if (!sees(",")) return first;
  Expression tuple = wrap(Kind::kTuple, std::move(first));
  while (accept(",") && !sees(")") && !sees("in") && !sees("=")) add_operand(tuple, single_target());
  return tuple;
}

Expression ExpressionParser::single_target() {
  if (accept("(")) {
    Expression inner = target();
    expect(")");
    return inner;
  }
  Expression variable = leaf(Kind::kVariable, expect_name());
  if (!accept(".")) return variable;
  return wrap(Kind::kAttribute, std::move(variable), expect_name());
}

Expression ExpressionParser::parameter() {
  const Text name = expect_name();
  return accept("=") ? wrap(Kind::kKeyword, expression(), name) : leaf(Kind::kVariable, name);
}

Expression ExpressionParser::expression() {
  const Nesting nesting = nest();
  Expression value = logical_or();
  while (accept("if")) {
    value = wrap(Kind::kConditional, std::move(value));
    add_operand(value, logical_or());
    add_operand(value, accept("else") ? expression() : leaf(Kind::kConstant));
  }
  return value;
}

Expression ExpressionParser::logical_or() {
  Expression left = logical_and();
  while (accept("or")) {
    left = wrap(Kind::kOr, std::move(left));
    add_operand(left, logical_and());
  }
  return left;
}

Expression ExpressionParser::logical_and() {
  Expression left = logical_not();
  while (accept("and")) {
    left = wrap(Kind::kAnd, std::move(left));
    add_operand(left, logical_not());
  }
  return left;
}

Expression ExpressionParser::logical_not() {
  if (!accept("not")) return comparison();
  const Nesting nesting = nest();
  return wrap(Kind::kNot, logical_not());
}

Expression ExpressionParser::comparison() {
  using enum Operator;
  Expression left = sum();
  for (bool chained = false;; chained = true) {
    Operator op = kNotIn;
    if (sees("not") && sees("in", 1)) {
      next();
    } else {
      const auto operators = {kEqual, kNotEqual, kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kIn};
      const auto* found = std::ranges::find_if(operators, [&](Operator each) { return sees(spelling(each)); });
      if (found == operators.end()) return left;
      op = *found;
    }
    next();
    if (!chained) left = wrap(Kind::kComparison, std::move(left));
    add_operand(left, wrap(Kind::kBinary, sum()));
    left.operands.back().op = op;
  }
}

Expression ExpressionParser::binary(std::initializer_list<Operator> operators, Level operand) {
  Expression left = (this->*operand)();
  while (true) {
    const auto* found = std::ranges::find_if(operators, [&](Operator op) { return sees(spelling(op)); });
    if (found == operators.end()) return left;
    next();
    left = wrap(Kind::kBinary, std::move(left));
    left.op = *found;
    add_operand(left, (this->*operand)());
  }
}

// Unlike Python's, Jinja's `**` groups to the left and binds less tightly than a sign.
Expression ExpressionParser::sum() {
  return binary({Operator::kAdd, Operator::kSubtract}, &ExpressionParser::concatenation);
}
Expression ExpressionParser::concatenation() { return binary({Operator::kConcatenate}, &ExpressionParser::product); }
Expression ExpressionParser::product() {
  return binary({Operator::kMultiply, Operator::kDivide, Operator::kFloorDivide, Operator::kModulo},
                &ExpressionParser::power);
}
Expression ExpressionParser::power() { return binary({Operator::kPower}, &ExpressionParser::filtered); }

Expression ExpressionParser::filtered() {
  Expression value = signed_value();
  while (true) {
    if (accept("|")) {
      value = filter(std::move(value));
    } else if (accept("is")) {
      value = test(std::move(value));
    } else if (accept("(")) {
      value = with_arguments(wrap(Kind::kCall, std::move(value)));
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::signed_value() {
  if (!sees("-") && !sees("+")) return postfix(primary());
  const Nesting nesting = nest();
  return next().spelling == "-" ? wrap(Kind::kNegate, signed_value()) : signed_value();
}

Expression ExpressionParser::filter(Expression subject) {
  Expression call = wrap(Kind::kFilter, std::move(subject), expect_name());
  return accept("(") ? with_arguments(std::move(call)) : std::move(call);
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression call = wrap(Kind::kTest, std::move(subject), expect_name());
  // One argument needs no brackets: `n is divisibleby 3`.
  const bool sees_name = peek().kind == Lexeme::Kind::kName && !sees("else") && !sees("or") && !sees("and");
  if (accept("(")) {
    call = with_arguments(std::move(call));
  } else if (sees_name || peek().kind == Lexeme::Kind::kLiteral || sees("[") || sees("{")) {
    add_operand(call, postfix(primary()));
  }
  return negated ? wrap(Kind::kNot, std::move(call)) : std::move(call);
}

Expression ExpressionParser::with_arguments(Expression call) {
  while (!accept(")")) {
    if (accept("*")) {
      add_operand(call, wrap(Kind::kSpread, expression()));
    } else if (accept("**")) {
      add_operand(call, wrap(Kind::kSpreadNamed, expression()));
    } else {
      add_operand(call, sees("=", 1) ? parameter() : expression());
    }
    if (!sees(")") && !accept(",")) refuse("',' or ')'");
  }
  return call;
}

Expression ExpressionParser::postfix(Expression subject) {
  while (true) {
    if (accept("(")) {
      subject = with_arguments(wrap(Kind::kCall, std::move(subject)));
    } else if (accept("[")) {
      subject = subscript(std::move(subject));
    } else if (!accept(".")) {
      return subject;
    } else if (peek().literal.is_integer()) {
      subject = wrap(Kind::kItem, std::move(subject));
      add_operand(subject, primary());
    } else {
      subject = wrap(Kind::kAttribute, std::move(subject), expect_name());
    }
  }
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return sees(":") || sees("]") ? leaf(Kind::kConstant, None{}) : expression(); };
  Expression access = wrap(Kind::kItem, std::move(subject));
  add_operand(access, sees(":") ? bound() : expression());
  if (accept(":")) {
    access.kind = Kind::kSlice;
    add_operand(access, bound());
    add_operand(access, accept(":") ? bound() : leaf(Kind::kConstant, None{}));
  }
  expect("]");
  return access;
}

Expression ExpressionParser::primary() {
  if (accept("(")) return parenthesized();
  if (accept("[")) return display(Kind::kList, "]");
  if (accept("{")) return display(Kind::kDict, "}");
  if (accept("true") || accept("True")) return leaf(Kind::kConstant, true);
  if (accept("false") || accept("False")) return leaf(Kind::kConstant, false);
  if (accept("none") || accept("None")) return leaf(Kind::kConstant, None{});
  if (peek().kind == Lexeme::Kind::kName) return leaf(Kind::kVariable, expect_name());
  if (peek().kind != Lexeme::Kind::kLiteral) refuse("an expression");
  if (!peek().literal.is_text()) return leaf(Kind::kConstant, next().literal);
  // Strings side by side are one. Text::append would make a constant that can grow.
  std::string joined;
  while (peek().literal.is_text()) joined += next().literal.text().view();
  return leaf(Kind::kConstant, Text(joined));
}

Expression ExpressionParser::parenthesized() {
  Expression inner = sees(")") ? leaf(Kind::kTuple) : expression_list();
  expect(")");
  return inner;
}

Expression ExpressionParser::display(Kind kind, std::string_view closer) {
  Expression items = leaf(kind);
  while (!accept(closer)) {
    add_operand(items, expression());
    if (kind == Kind::kDict) {
      expect(":");
      add_operand(items, expression());
    }
    if (!sees(closer) && !accept(",")) refuse(cat("',' or '", closer, "'"));
  }
  return items;
}

}  // namespace treadle::jinja

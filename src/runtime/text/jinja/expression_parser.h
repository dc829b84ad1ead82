#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "runtime/text/jinja/lexer.h"
#include "runtime/text/jinja/syntax.h"

namespace treadle::jinja {

// A cursor over lexemes that reads Jinja's expressions. `line` follows it, so that the caller can place an error.
class ExpressionParser {
 public:
  ExpressionParser(std::span<const Lexeme> lexemes, int& line) : lexemes_(lexemes), line_(line) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& next();
  // `word` is a name or a symbol.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  void expect(Lexeme::Kind kind, std::string_view description);
  Text expect_name();
  [[noreturn]] void refuse(std::string_view expected);

  size_t position() const { return at_; }
  // Whether `name` has been read since `position`.
  bool mentions(std::string_view name, size_t position) const;
  // Statements and expressions share one limit.
  Nesting nest() { return {depth_, kMaxSyntaxDepth, "tags and expressions"}; }

  Expression expression();
  // One expression, or a tuple of several without brackets. Where an `if` may follow, it is no conditional.
  Expression expression_list(bool allow_conditional = true);
  // What `set`, `for` and `with` assign to: a name, a namespace's attribute, or a tuple of targets.
  Expression target();
  // A name, with its default if it has one.
  Expression parameter();
  // One filter, after its `|`.
  Expression filter(Expression subject);

  Expression leaf(Expression::Kind kind, Value value = {}) const;

 private:
  using Level = Expression (ExpressionParser::*)();

  Expression logical_or();
  Expression logical_and();
  Expression logical_not();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression signed_value();
  Expression postfix(Expression subject);
  Expression primary();

  Expression binary(std::initializer_list<Operator> operators, Level operand);
  Expression display(Expression::Kind kind, std::string_view closer);
  Expression parenthesized();
  Expression subscript(Expression subject);
  Expression test(Expression subject);
  Expression single_target();
  // Reads up to and including the closing bracket.
  Expression with_arguments(Expression call);
  Expression wrap(Expression::Kind kind, Expression operand, Value name = {}) const;

  std::span<const Lexeme> lexemes_;
  int& line_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace treadle::jinja

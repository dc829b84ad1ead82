#include "runtime/text/jinja/parser.h"

#include <algorithm>
#include <utility>

#include "runtime/text/jinja/expression_parser.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

using Kind = Statement::Kind;

class StatementParser {
 public:
  StatementParser(std::span<const Lexeme> lexemes, int& line) : in_(lexemes, line), line_(line) {}

  // Stops inside the first tag that is one of `ends`, before its name, or at the end of the template.
  Body statements(std::initializer_list<std::string_view> ends) {
    const Nesting nesting = in_.nest();
    Body body;
    while (in_.peek().kind != Lexeme::Kind::kEnd) {
      const Lexeme& first = in_.next();
      if (std::ranges::any_of(ends, [&](auto end) { return first.kind == Lexeme::Kind::kBeginTag && in_.sees(end); })) {
        break;
      }
      Statement& statement = body.emplace_back(Statement{.line = first.line});
      if (first.kind == Lexeme::Kind::kData) {
        statement.expressions.push_back(in_.leaf(Expression::Kind::kConstant, Text(first.spelling)));
      } else if (first.kind == Lexeme::Kind::kBeginPrint) {
        statement.expressions.push_back(in_.expression_list());
        in_.expect(Lexeme::Kind::kEndPrint, "'}}'");
      } else {
        read_tag(statement);
        in_.expect(Lexeme::Kind::kEndTag, "'%}'");
      }
    }
    return body;
  }

 private:
  void read_tag(Statement& statement) {
    const Text name = in_.expect_name();
    const std::string_view tag = name.view();
    if (tag == "if") return read_if(statement);
    if (tag == "for") return read_for(statement);
    if (tag == "set") return read_set(statement);
    if (tag == "macro") return read_macro(statement);
    if (tag == "call") return read_call_block(statement);
    if (tag == "with") return read_with(statement);
    if (tag == "filter") {
      statement.expressions.push_back(filters(in_.filter(body_text())));
      return read_closed_body(statement, "endfilter");
    }
    if (tag == "generation") {  // transformers marks the assistant's text with it, for training
      statement.expressions.push_back(body_text());
      return read_closed_body(statement, "endgeneration");
    }
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) fail("'", tag, "' is not directly in a loop");
      statement.kind = tag == "break" ? Kind::kBreak : Kind::kContinue;
      return;
    }
    if (tag == "include" || tag == "import" || tag == "from" || tag == "extends") {
      fail("'", tag, "' is not allowed, since a template cannot read files; put everything in the one template");
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") fail("'", tag, "' matches no open tag");
    fail("the tag '", tag, "' is not supported");
  }

  // Ends the current tag, reads a body, and gives which of `ends` follows it. The last of them closes the statement.
  std::string_view read_body(Statement& statement, std::initializer_list<std::string_view> ends) {
    in_.accept(":");
    in_.expect(Lexeme::Kind::kEndTag, "'%}'");
    statement.bodies.push_back(statements(ends));
    if (in_.peek().kind == Lexeme::Kind::kEnd) {
      const std::string_view closer = *std::rbegin(ends);
      line_ = statement.line;
      fail("this '", closer.substr(3), "' has no '", closer, "'");
    }
    return in_.next().spelling;
  }

  // A body that `break` and `continue` cannot leave.
  void read_closed_body(Statement& statement, std::string_view end) {
    const bool outer = std::exchange(in_loop_, false);
    read_body(statement, {end});
    in_loop_ = outer;
  }

  void read_if(Statement& statement) {
    statement.kind = Kind::kIf;
    std::string_view end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(in_.expression_list(false));
      end = read_body(statement, {"elif", "else", "endif"});
    }
    if (end == "else") read_body(statement, {"endif"});
  }

  void read_for(Statement& statement) {
    statement.kind = Kind::kFor;
    statement.expressions.push_back(in_.target());
    in_.expect("in");
    statement.expressions.push_back(in_.expression_list(false));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    statement.recursive = in_.accept("recursive");
    const bool outer = std::exchange(in_loop_, true);
    const std::string_view end = read_body(statement, {"else", "endfor"});
    in_loop_ = outer;
    if (end == "else") read_body(statement, {"endfor"});
  }

  void read_set(Statement& statement) {
    statement.kind = Kind::kSet;
    statement.expressions.push_back(in_.target());
    if (in_.accept("=")) return statement.expressions.push_back(in_.expression_list());
    statement.expressions.push_back(filters(body_text()));
    read_closed_body(statement, "endset");
  }

  void read_with(Statement& statement) {
    statement.kind = Kind::kWith;
    while (in_.peek().kind != Lexeme::Kind::kEndTag) {
      if (!statement.expressions.empty()) in_.expect(",");
      statement.expressions.push_back(in_.target());
      in_.expect("=");
      statement.expressions.push_back(in_.expression());
    }
    read_body(statement, {"endwith"});
  }

  void read_macro(Statement& statement) {
    statement.kind = Kind::kMacro;
    statement.expressions.push_back(in_.leaf(Expression::Kind::kVariable, in_.expect_name()));
    read_parameters(statement);
    read_macro_body(statement, "endmacro");
  }

  void read_call_block(Statement& statement) {
    statement.kind = Kind::kCallBlock;
    statement.expressions.emplace_back();
    if (in_.sees("(")) read_parameters(statement);
    statement.expressions[0] = in_.expression();
    if (statement.expressions[0].kind != Expression::Kind::kCall) fail("'call' must be followed by a macro's call");
    read_macro_body(statement, "endcall");
  }

  void read_parameters(Statement& statement) {
    in_.expect("(");
    while (!in_.accept(")")) {
      statement.expressions.push_back(in_.parameter());
      if (!in_.sees(")")) in_.expect(",");
    }
  }

  void read_macro_body(Statement& statement, std::string_view end) {
    const size_t start = in_.position();
    read_closed_body(statement, end);
    statement.takes_varargs = in_.mentions("varargs", start);
    statement.takes_kwargs = in_.mentions("kwargs", start);
  }

  Expression body_text() const { return in_.leaf(Expression::Kind::kBodyText); }

  Expression filters(Expression subject) {
    while (in_.accept("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  ExpressionParser in_;
  int& line_;
  bool in_loop_ = false;
};

}  // namespace

Body parse(std::string_view source, int& line) {
  if (source.size() > kMaxSourceBytes) {
    fail("the template has ", source.size(), " bytes, which passes the limit of ", kMaxSourceBytes);
  }
  const std::string normalized = normalize_newlines(source);
  const std::vector<Lexeme> lexemes = tokenize(normalized, line);
  return StatementParser(lexemes, line).statements({});
}

}  // namespace treadle::jinja

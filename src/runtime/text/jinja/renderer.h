// Runs a parsed template once. evaluate.cpp holds the expressions, and renderer.cpp the statements.
#pragma once

#include <memory>
#include <vector>

#include "runtime/text/jinja/call.h"
#include "runtime/text/jinja/syntax.h"

namespace treadle::jinja {

class Namespace;

class Renderer {
 public:
  // `variables` is a dict. `line` follows the work, so that the caller can place an error.
  Renderer(Value variables, Budget& budget, int& line);
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;
  ~Renderer();

  Text render(const Body& body);

 private:
  // The template, each turn of a loop, each macro call and each block but `if` have their own variables.
  // A scope lives on the stack; a macro that was defined in it notices its end through `alive`.
  struct Scope {
    Scope* parent = nullptr;
    Entries variables;
    std::shared_ptr<const bool> alive;
    Text body_text;  // what Expression::Kind::kBodyText stands for
  };
  enum class Flow : uint8_t { kNext, kBreak, kContinue };
  class Macro;
  class NamespaceFactory;

  Flow execute(const Body& body, Scope& scope, Text& out);
  Flow execute(const Statement& statement, Scope& scope, Text& out);
  Flow execute_if(const Statement& statement, Scope& scope, Text& out);
  Flow execute_for(const Statement& statement, const Value& iterable, int level, Scope& scope, Text& out);
  Flow execute_with(const Statement& statement, Scope& scope, Text& out);
  void execute_call_block(const Statement& statement, Scope& scope, Text& out);
  Value loop_items(const Statement& statement, const Value& iterable, Scope& scope);
  Value statement_value(const Statement& statement, Scope& scope);
  Text call_macro(const Statement& definition, Scope& closure, const Call& call);
  void assign(const Expression& target, Value value, Scope& scope);
  void print(const Value& value, Text& out);

  Value evaluate(const Expression& expression, Scope& scope);
  Value compute(const Expression& expression, Scope& scope);
  Value evaluate_operands(const Expression& expression, Scope& scope);
  Value evaluate_access(const Expression& expression, Scope& scope);
  Value evaluate_comparison(const Expression& expression, Scope& scope);
  // Passes `caller` too, if there is one.
  Value evaluate_call(const Expression& expression, Scope& scope, const Value* caller = nullptr);
  Call evaluate_arguments(const Expression& expression, Scope& scope);
  Value look_up(const Text& name, const Scope& scope);

  Value variables_;
  Budget& budget_;
  int& line_;
  int depth_ = 0;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace treadle::jinja

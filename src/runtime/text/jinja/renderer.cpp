#include "runtime/text/jinja/renderer.h"

#include <algorithm>

#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/objects.h"
#include "runtime/text/jinja/print.h"
#include "support/error.h"

namespace treadle::jinja {
namespace {

using Kind = Statement::Kind;
constexpr size_t kStepsPerScope = 3;

std::string_view macro_name(const Statement& definition) {
  return definition.kind == Kind::kMacro ? definition.expressions[0].name().view() : "caller";
}

}  // namespace

// A macro, or the body of a call block.
class Renderer::Macro final : public Object {
 public:
  Macro(Renderer& renderer, const Statement& definition, Scope& closure)
      : renderer_(renderer), definition_(definition), closure_(closure) {
    if (!closure.alive) closure.alive = std::make_shared<const bool>(true);
    closure_alive_ = closure.alive;
  }

  const char* type_name() const override { return "macro"; }
  bool callable() const override { return true; }
  Value call(const Call& call) override {
    if (closure_alive_.expired()) fail("the macro '", macro_name(definition_), "' is called after its block has ended");
    return renderer_.call_macro(definition_, closure_, call);
  }

 private:
  Renderer& renderer_;
  const Statement& definition_;
  Scope& closure_;
  std::weak_ptr<const bool> closure_alive_;
};

Renderer::Renderer(Value variables, Budget& budget, int& line)
    : variables_(std::move(variables)), budget_(budget), line_(line) {}

Renderer::~Renderer() {
  for (const auto& made : namespaces_) made->clear();
}

Text Renderer::render(const Body& body) {
  Scope top;
  Text out;
  execute(body, top, out);
  return out;
}

Renderer::Flow Renderer::execute(const Body& body, Scope& scope, Text& out) {
  const Nesting nesting(depth_, kMaxRenderDepth, "macro calls, tags and expressions");
  for (const Statement& statement : body) {
    if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Renderer::Flow Renderer::execute(const Statement& statement, Scope& scope, Text& out) {
  line_ = statement.line;
  budget_.step();
  switch (statement.kind) {
    case Kind::kPrint: print(statement_value(statement, scope), out); break;
    case Kind::kSet: assign(statement.expressions[0], statement_value(statement, scope), scope); break;
    case Kind::kMacro:
      assign(statement.expressions[0], {std::make_shared<Macro>(*this, statement, scope)}, scope);
      break;
    case Kind::kCallBlock: execute_call_block(statement, scope, out); break;
    case Kind::kIf: return execute_if(statement, scope, out);
    case Kind::kFor: return execute_for(statement, evaluate(statement.expressions[1], scope), 0, scope, out);
    case Kind::kWith: return execute_with(statement, scope, out);
    case Kind::kBreak: return Flow::kBreak;
    case Kind::kContinue: return Flow::kContinue;
  }
  return Flow::kNext;
}

void Renderer::print(const Value& value, Text& out) {
  out.append(to_text(value, budget_));
  out.charge(budget_);
}

Value Renderer::statement_value(const Statement& statement, Scope& scope) {
  if (statement.bodies.empty()) return evaluate(statement.expressions.back(), scope);
  Scope block{&scope};
  execute(statement.bodies[0], block, block.body_text);
  return evaluate(statement.expressions.back(), block);
}

Renderer::Flow Renderer::execute_if(const Statement& statement, Scope& scope, Text& out) {
  for (size_t i = 0; i < statement.bodies.size(); ++i) {
    if (i == statement.expressions.size() || evaluate(statement.expressions[i], scope).truthy()) {
      return execute(statement.bodies[i], scope, out);
    }
  }
  return Flow::kNext;
}

Value Renderer::loop_items(const Statement& statement, const Value& iterable, Scope& scope) {
  Value all = iterate(iterable, budget_);
  if (statement.expressions.size() < 3) return all;
  Items kept;
  Scope trial{&scope};
  for (const Value& item : all.items()) {
    assign(statement.expressions[0], item, trial);
    if (evaluate(statement.expressions[2], trial).truthy()) kept.push_back(item);
  }
  Value items = Value::sequence(std::move(kept));
  items.charge(budget_);
  return items;
}

Renderer::Flow Renderer::execute_for(const Statement& statement, const Value& iterable, int level, Scope& scope,
                                     Text& out) {
  const Value items = loop_items(statement, iterable, scope);
  Loop::Recurse recurse;
  if (statement.recursive) {
    recurse = [&, level](const Value& inner) -> Value {
      Text text;
      execute_for(statement, inner, level + 1, scope, text);
      return text;
    };
  }
  const auto loop = std::make_shared<Loop>(items, level, std::move(recurse));
  const std::unique_ptr<Loop, void (*)(Loop*)> clear_at_end(loop.get(), [](Loop* ended) { ended->clear(); });
  const Entry loop_variable{Text("loop"), {loop}};
  budget_.step(2 * kStepsPerScope);

  // As in Jinja, `else` runs unless some turn reached the end of the body.
  bool finished_a_turn = false;
  for (size_t i = 0; i < items.items().size(); ++i) {
    budget_.step(kStepsPerScope);
    loop->move_to(i);
    Scope turn{&scope};
    turn.variables.reserve(4);
    turn.variables.push_back(loop_variable);
    assign(statement.expressions[0], items.items()[i], turn);
    const Flow flow = execute(statement.bodies[0], turn, out);
    if (flow == Flow::kBreak) break;
    finished_a_turn |= flow == Flow::kNext;
  }
  if (finished_a_turn || statement.bodies.size() < 2) return Flow::kNext;
  Scope otherwise{&scope};
  return execute(statement.bodies[1], otherwise, out);
}

Renderer::Flow Renderer::execute_with(const Statement& statement, Scope& scope, Text& out) {
  Scope block{&scope};
  for (size_t i = 0; i < statement.expressions.size(); i += 2) {
    assign(statement.expressions[i], evaluate(statement.expressions[i + 1], scope), block);
  }
  return execute(statement.bodies[0], block, out);
}

void Renderer::execute_call_block(const Statement& statement, Scope& scope, Text& out) {
  const Value caller(std::make_shared<Macro>(*this, statement, scope));
  print(evaluate_call(statement.expressions[0], scope, &caller), out);
}

Text Renderer::call_macro(const Statement& definition, Scope& closure, const Call& call) {
  const auto parameters = std::span(definition.expressions).subspan(1);
  budget_.step(2 * kStepsPerScope + parameters.size());
  if (call.positional.size() > parameters.size() && !definition.takes_varargs) {
    fail("the macro '", macro_name(definition), "' takes ", parameters.size(), " arguments, but got ",
         call.positional.size());
  }
  Scope scope{&closure};
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Expression& parameter = parameters[i];
    Value value = Undefined{parameter.name()};
    if (const Value* given = call.find(i, parameter.name().view())) {
      value = *given;
    } else if (!parameter.operands.empty()) {
      value = evaluate(parameter.operands[0], scope);
    }
    scope.variables.push_back({parameter.value, std::move(value)});
  }

  Entries unmatched;
  const auto unfilled = parameters.subspan(std::min(call.positional.size(), parameters.size()));
  for (const Entry& entry : call.named) {
    const std::string_view name = entry.key.text().view();
    budget_.step(unfilled.size());
    if (std::ranges::any_of(unfilled, [name](const Expression& each) { return each.name().view() == name; })) continue;
    if (name != "caller" && !definition.takes_kwargs) {
      fail("the macro '", macro_name(definition), "' takes no further argument '", name.substr(0, kMaxNameBytes), "'");
    }
    (name == "caller" ? scope.variables : unmatched).push_back(entry);
  }
  const auto define = [&](std::string_view name, Value value) {
    value.charge(budget_);
    scope.variables.push_back({Text(name), std::move(value)});
  };
  if (definition.takes_kwargs) define("kwargs", Value::dict(std::move(unmatched)));
  if (definition.takes_varargs) {
    define("varargs", Value::sequence(call.without_first(parameters.size()).positional, Sequence::kTuple));
  }

  Text out;
  execute(definition.bodies[0], scope, out);
  return out;
}

void Renderer::assign(const Expression& target, Value value, Scope& scope) {
  if (target.kind == Expression::Kind::kVariable)
    return set_entry(scope.variables, target.value, std::move(value), budget_);
  line_ = target.line;
  if (target.kind == Expression::Kind::kAttribute) {
    const Value owner = evaluate(target.operands[0], scope);
    auto* space = owner.is_object() ? dynamic_cast<Namespace*>(&owner.object()) : nullptr;
    if (space == nullptr) owner.refuse("a namespace to set an attribute of");
    return space->set(target.value, std::move(value), budget_);
  }
  const Value parts = iterate(value, budget_);
  if (parts.items().size() != target.operands.size()) {
    fail("cannot unpack ", parts.items().size(), " values into ", target.operands.size(), " names");
  }
  for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], parts.items()[i], scope);
}

}  // namespace treadle::jinja

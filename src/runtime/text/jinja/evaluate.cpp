#include "runtime/text/jinja/access.h"
#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/compare.h"
#include "runtime/text/jinja/objects.h"
#include "runtime/text/jinja/renderer.h"
#include "support/error.h"

namespace treadle::jinja {

using Kind = Expression::Kind;

class Renderer::NamespaceFactory final : public Object {
 public:
  explicit NamespaceFactory(Renderer& renderer) : renderer_(renderer) {}

  const char* type_name() const override { return "function"; }
  bool callable() const override { return true; }
  Value call(const Call& call) override {
    call.budget.scan(sizeof(Namespace));
    const auto made = renderer_.namespaces_.emplace_back(std::make_shared<Namespace>());
    for (const auto& [name, value] : dict_from_arguments(call)) made->set(name, value, call.budget);
    return {made};
  }

 private:
  Renderer& renderer_;
};

Value Renderer::evaluate(const Expression& expression, Scope& scope) {
  budget_.step();
  if (expression.kind == Kind::kConstant) return expression.value;
  if (expression.kind == Kind::kVariable) return look_up(expression.name(), scope);
  const Nesting nesting(depth_, kMaxRenderDepth, "macro calls, tags and expressions");
  return compute(expression, scope);
}

Value Renderer::compute(const Expression& expression, Scope& scope) {
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.kind) {
    case Kind::kAttribute:
    case Kind::kItem: return evaluate_access(expression, scope);
    case Kind::kCall:
    case Kind::kFilter:
    case Kind::kTest: return evaluate_call(expression, scope);
    case Kind::kComparison: return evaluate_comparison(expression, scope);
    case Kind::kNot: return !evaluate(operands[0], scope).truthy();
    case Kind::kAnd:
    case Kind::kOr: {
      Value left = evaluate(operands[0], scope);
      return left.truthy() == (expression.kind == Kind::kOr) ? std::move(left) : evaluate(operands[1], scope);
    }
    case Kind::kConditional: return evaluate(operands[evaluate(operands[1], scope).truthy() ? 0 : 2], scope);
    case Kind::kBodyText: return scope.body_text;
    default: {
      Value made = evaluate_operands(expression, scope);
      made.charge(budget_);
      return made;
    }
  }
}

// The kinds that need all their operands, and build a new value from them.
Value Renderer::evaluate_operands(const Expression& expression, Scope& scope) {
  Items values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
  line_ = expression.line;
  switch (expression.kind) {
    case Kind::kBinary: return apply_operator(expression.op, values[0], values[1], budget_);
    case Kind::kNegate: return negate(values[0]);
    case Kind::kSlice: return get_slice(values[0], values[1], values[2], values[3], budget_);
    case Kind::kDict: {
      Entries entries;
      for (size_t i = 0; i < values.size(); i += 2) set_entry(entries, values[i], values[i + 1], budget_);
      return Value::dict(std::move(entries));
    }
    default:
      return Value::sequence(std::move(values), expression.kind == Kind::kTuple ? Sequence::kTuple : Sequence::kList);
  }
}

Value Renderer::evaluate_access(const Expression& expression, Scope& scope) {
  const bool is_item = expression.kind == Kind::kItem;
  const Value subject = evaluate(expression.operands[0], scope);
  const Value key = is_item ? evaluate(expression.operands[1], scope) : Value();
  line_ = expression.line;
  return is_item ? get_item(subject, key, budget_) : get_attribute(subject, expression.name(), budget_);
}

Value Renderer::evaluate_comparison(const Expression& expression, Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    line_ = link.line;
    if (!apply_operator(link.op, left, right, budget_).truthy()) return false;
    left = std::move(right);
  }
  return true;
}

Value Renderer::evaluate_call(const Expression& expression, Scope& scope, const Value* caller) {
  const Value subject = evaluate(expression.operands[0], scope);
  Call call = evaluate_arguments(expression, scope);
  line_ = expression.line;
  if (expression.kind == Kind::kFilter) return apply_filter(expression.name().view(), subject, call);
  if (expression.kind == Kind::kTest) return apply_test(expression.name().view(), subject, call);
  if (!subject.is_object()) subject.refuse("a function or macro to call");
  if (caller) call.named.push_back({Text("caller"), *caller});
  Value result = subject.object().call(call);
  line_ = expression.line;
  result.charge(budget_);
  return result;
}

Call Renderer::evaluate_arguments(const Expression& expression, Scope& scope) {
  // `map('map', 'map', ...)` recurses once for each argument.
  constexpr size_t kMaxArguments = 255;
  Call call{budget_};
  const auto make_room = [&](size_t added) {
    if (call.positional.size() + call.named.size() + added > kMaxArguments) {
      fail("a call passed the limit of ", kMaxArguments, " arguments");
    }
    call.budget.step(added);
  };
  for (const Expression& argument : std::span(expression.operands).subspan(1)) {
    if (argument.kind == Kind::kSpread) {
      const Value spread = iterate(evaluate(argument.operands[0], scope), budget_);
      make_room(spread.items().size());
      for (const Value& item : spread.items()) call.positional.push_back(item);
    } else if (argument.kind == Kind::kSpreadNamed) {
      const Value spread = evaluate(argument.operands[0], scope);
      make_room(spread.entries().size());
      for (const Entry& entry : spread.entries()) call.named.push_back({entry.key.text(), entry.value});
    } else if (argument.kind == Kind::kKeyword) {
      make_room(1);
      call.named.push_back({argument.value, evaluate(argument.operands[0], scope)});
    } else {
      make_room(1);
      call.positional.push_back(evaluate(argument, scope));
    }
  }
  return call;
}

Value Renderer::look_up(const Text& name, const Scope& scope) {
  const std::string_view word = name.view();
  size_t searched = 0;
  for (const Scope* each = &scope; each != nullptr; each = each->parent) {
    if (++searched % 4 == 0) budget_.step();
    if (const Value* found = find_entry(each->variables, word, budget_)) return *found;
  }
  if (const Value* found = find_entry(variables_.entries(), word, budget_)) return *found;
  if (const Builtin global = find_global(word)) return bind_builtin(global, None{});
  if (word == "namespace") return {std::make_shared<NamespaceFactory>(*this)};
  return Undefined{name};
}

}  // namespace treadle::jinja

// A parsed template.
#pragma once

#include <vector>

#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/value.h"

namespace treadle::jinja {

struct Expression {
  // Each comment lists the operands.
  enum class Kind : uint8_t {
    kConstant,
    kVariable,
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value...
    kAttribute,    // object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments
    kFilter,       // subject, arguments
    kTest,         // subject, arguments
    kKeyword,      // value; only as an argument or a parameter with a default
    kSpread,       // list; only as an argument
    kSpreadNamed,  // dict; only as an argument
    kNot,          // value
    kNegate,       // value
    kAnd,          // left, right
    kOr,           // left, right
    kBinary,       // left, right
    kComparison,   // first value, then one kBinary with only a right side for each link: a < b < c
    kConditional,  // value, condition, otherwise
    kBodyText,     // stands for what the statement's body renders
  };

  Kind kind = Kind::kConstant;
  Operator op = Operator::kAdd;
  int line = 0;
  int height = 1;
  Value value;  // the constant, or the name of the variable, attribute, filter, test or keyword
  std::vector<Expression> operands;

  const Text& name() const { return value.text(); }
};

struct Statement;
using Body = std::vector<Statement>;

struct Statement {
  // Each comment lists the expressions, and then the bodies.
  enum class Kind : uint8_t {
    kPrint,      // value; a body if the value uses kBodyText, as a filter block does
    kSet,        // target, value; likewise
    kIf,         // conditions; a body for each, and perhaps one for `else`
    kFor,        // target, items, perhaps a condition; the body, and perhaps one for `else`
    kMacro,      // name, parameters; the body
    kCallBlock,  // call, the caller's parameters; the caller's body
    kWith,       // target, value, target, value...; the body
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kPrint;
  int line = 0;
  bool recursive = false;      // of a loop
  bool takes_varargs = false;  // of a macro or caller: its body names `varargs`
  bool takes_kwargs = false;
  std::vector<Expression> expressions;
  std::vector<Body> bodies;
};

}  // namespace treadle::jinja

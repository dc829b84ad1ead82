#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "extension/expressions.h"

namespace treadle::python {
namespace {

using lang::Expr;
using Binary = Expr (*)(const Expr&, const Expr&);

void bind_binary(nb::class_<Expr>& type, const std::string& name, Binary operation, bool has_reflection = true) {
  type.def(("__" + name + "__").c_str(), [=](const Expr& a, nb::handle b) { return operation(a, to_expr(b)); });
  if (has_reflection)
    type.def(("__r" + name + "__").c_str(), [=](const Expr& b, nb::handle a) { return operation(to_expr(a), b); });
}

Expr floor_divide(const Expr& a, const Expr& b) {
  // Only integers have a remainder, so this refuses floats.
  static_cast<void>(a % b);
  return a / b;
}

}  // namespace

Expr to_expr(nb::handle value) {
  if (nb::isinstance<Expr>(value)) return nb::cast<Expr>(value);
  if (nb::isinstance<nb::bool_>(value)) return Expr(0) < (value.is(Py_True) ? 1 : 0);
  if (PyIndex_Check(value.ptr()) != 0) {
    if (int64_t whole = 0; nb::try_cast(nb::int_(value), whole)) return whole;
    throw nb::value_error(nb::str("{} does not fit in 32 bits").format(value).c_str());
  }
  if (nb::hasattr(value, "__float__")) return nb::cast<double>(nb::float_(value));
  throw nb::type_error(nb::str("expected an expression or a number, not {!r}").format(value).c_str());
}

void bind_expressions(nb::module_& module) {
  nb::class_<Expr> type(module, "Expr");
  bind_binary(type, "add", lang::operator+);
  bind_binary(type, "sub", lang::operator-);
  bind_binary(type, "mul", lang::operator*);
  bind_binary(type, "truediv", [](const Expr& a, const Expr& b) { return to_float(a) / b; });
  bind_binary(type, "floordiv", floor_divide);
  bind_binary(type, "mod", lang::operator%);
  bind_binary(type, "and", lang::operator&);
  bind_binary(type, "or", lang::operator|);
  bind_binary(type, "xor", lang::operator^);
  bind_binary(type, "lshift", lang::operator<<);
  bind_binary(type, "rshift", lang::operator>>);
  bind_binary(type, "lt", lang::operator<, false);
  bind_binary(type, "le", lang::operator<=, false);
  bind_binary(type, "gt", lang::operator>, false);
  bind_binary(type, "ge", lang::operator>=, false);
  bind_binary(type, "eq", lang::equal, false);
  bind_binary(type, "ne", [](const Expr& a, const Expr& b) { return ~equal(a, b); }, false);
  type.def("__neg__", [](const Expr& a) { return -a; })
      .def("__invert__", [](const Expr& a) { return ~a; })
      .def("__abs__", lang::abs)
      .def("__repr__", &Expr::text)
      .def(
          "__bool__",
          [](const Expr& a) -> bool {
            throw nb::type_error(
                (a.text() + " has no value until the kernel runs; use where(), minimum(), maximum(), & and |").c_str());
          })
      .def_prop_ro("constant", &Expr::constant);
  // NumPy's numbers then leave the operation to these methods.
  type.attr("__array_ufunc__") = nb::none();

  using Unary = Expr (*)(const Expr&);
  for (const auto& [name, function] : std::initializer_list<std::pair<const char*, Unary>>{{"to_float", lang::to_float},
                                                                                           {"to_int", lang::to_int},
                                                                                           {"round", lang::round},
                                                                                           {"sqrt", lang::sqrt},
                                                                                           {"exp", lang::exp},
                                                                                           {"log", lang::log},
                                                                                           {"sin", lang::sin},
                                                                                           {"cos", lang::cos},
                                                                                           {"tanh", lang::tanh},
                                                                                           {"erf", lang::erf}}) {
    module.def(name, [function](nb::handle a) { return function(to_expr(a)); });
  }
  module.def("minimum", [](nb::handle a, nb::handle b) { return minimum(to_expr(a), to_expr(b)); });
  module.def("maximum", [](nb::handle a, nb::handle b) { return maximum(to_expr(a), to_expr(b)); });
  module.def("where", [](nb::handle condition, nb::handle a, nb::handle b) {
    return where(to_expr(condition), to_expr(a), to_expr(b));
  });
}

}  // namespace treadle::python

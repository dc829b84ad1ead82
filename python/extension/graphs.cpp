#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "extension/expressions.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using lang::Expr;
using lang::Graph;

// One alone need not be in a tuple.
std::vector<Expr> to_exprs(nb::handle values) {
  if (!nb::isinstance<nb::tuple>(values) && !nb::isinstance<nb::list>(values)) return {to_expr(values)};
  std::vector<Expr> all;
  for (const nb::handle value : values) all.push_back(to_expr(value));
  return all;
}

lang::Formula to_formula(const nb::callable& function) {
  return [&function](std::span<const Expr> indices) {
    return to_expr(function(*nb::cast(std::vector(indices.begin(), indices.end()))));
  };
}

std::string to_type(nb::handle type) {
  return nb::cast<std::string>(nb::module_::import_("treadle._frameworks").attr("type_name")(type));
}

void make_format(lang::Format* self, const std::string& name, int64_t block, int64_t block_bytes,
                 const nb::iterable& fields, const nb::callable& decode) {
  std::vector<lang::Format::Field> all;
  for (const nb::handle field : fields) {
    all.push_back({nb::cast<std::string>(field.attr("name")), to_type(field.attr("dtype")),
                   nb::cast<int64_t>(field.attr("group")),
                   [offset = nb::object(field.attr("bit_offset"))](const Expr& i) { return to_expr(offset(i)); }});
  }
  new (self) lang::Format(name, block, block_bytes, all, to_formula(decode));
}

lang::Tensor add_weight(Graph& graph, const std::string& name, nb::handle format, int64_t rows, int64_t columns,
                        nb::handle data) {
  const nb::bytes stored(nb::module_::import_("builtins").attr("memoryview")(data).attr("tobytes")());
  return graph.weight(
      name,
      nb::isinstance<nb::str>(format) ? lang::Format(nb::cast<std::string>(format)) : nb::cast<lang::Format>(format),
      rows, columns, {static_cast<const std::byte*>(stored.data()), stored.size()});
}

}  // namespace

void bind_graphs(nb::module_& module) {
  nb::class_<lang::Tensor>(module, "GraphTensor")
      .def("__getitem__", [](const lang::Tensor& self, nb::handle indices) { return self.at(to_exprs(indices)); })
      .def_prop_ro("shape", [](const lang::Tensor& self) {
        nb::list extents;
        for (const Expr& extent : self.shape())
          extents.append(extent.constant() ? nb::cast(*extent.constant()) : nb::cast(extent));
        return nb::tuple(extents);
      });
  // Python would otherwise count up through __getitem__.
  nb::type<lang::Tensor>().attr("__iter__") = nb::none();
  nb::class_<lang::Format>(module, "Format")
      .def("__init__", make_format, "name"_a, "block"_a, "block_bytes"_a, "fields"_a, "decode"_a);

  nb::class_<Graph> graph(module, "Graph");
  graph.def(nb::init<const std::string&>(), "name"_a)
      .def("size", &Graph::size, "name"_a, "most"_a)
      .def(
          "input",
          [](Graph& self, const std::string& name, nb::handle shape, nb::handle type) {
            return self.input(name, to_exprs(shape), to_type(type));
          },
          "name"_a, "shape"_a, "dtype"_a = "float32")
      .def("weight", add_weight, "name"_a, "format"_a, "rows"_a, "columns"_a, "data"_a)
      .def(
          "compute",
          [](Graph& self, const std::string& name, nb::handle shape, const nb::callable& formula, nb::handle type) {
            return self.compute(name, to_exprs(shape), to_formula(formula), type.is_none() ? "" : to_type(type));
          },
          "name"_a, "shape"_a, "formula"_a, "dtype"_a = nb::none())
      .def("linear", &Graph::linear, "name"_a, "x"_a, "weight"_a, "operands"_a = "int8")
      .def(
          "output",
          [](Graph& self, const std::string& name, nb::handle shape, const nb::callable& formula, nb::handle type) {
            self.output(name, to_exprs(shape), to_formula(formula), to_type(type));
          },
          "name"_a, "shape"_a, "formula"_a, "dtype"_a = "float32");
  for (const auto& [name, reduce] : {std::pair("sum", &Graph::sum), {"max", &Graph::max}, {"min", &Graph::min}}) {
    graph.def(
        name,
        [reduce](Graph& self, const std::string& own, nb::handle shape, nb::handle length,
                 const nb::callable& formula) {
          return (self.*reduce)(own, to_exprs(shape), to_expr(length), to_formula(formula));
        },
        "name"_a, "shape"_a, "length"_a, "formula"_a);
  }
}

}  // namespace treadle::python

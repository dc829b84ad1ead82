#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "extension/tensors.h"
#include "runtime/graph/tensors.h"

namespace treadle::python {
namespace {

using namespace nb::literals;
using lang::Program;
using lang::Schedule;
using Released = nb::call_guard<nb::gil_scoped_release>;

void make_program(Program* self, const lang::Graph& graph, const std::optional<std::string>& device,
                  const std::optional<std::string>& target) {
  if (device && target) throw nb::value_error("give a device or a target, not both");
  if (target) {
    new (self) Program(graph, *target);
    return;
  }
  const lang::Device opened = device_named(device.value_or("cpu"));
  const nb::gil_scoped_release released;
  new (self) Program(graph, opened);
}

// Inputs go by position or by name, and outputs by name. Returns the output, or a dict by name if there are several.
nb::object call(const Program& program, const nb::args& positional, const nb::kwargs& named) {
  const std::vector<Program::Port> ports = program.ports();
  std::vector<std::string> names;
  for (const Program::Port& port : ports) names.push_back(port.name);
  for (const auto [name, tensor] : named) {
    if (std::ranges::count(names, nb::cast<std::string>(name)) == 0)
      runtime::refuse("the program has no tensor ", nb::cast<std::string>(name), "; it has ", join(names));
  }
  std::vector<nb::object> objects(ports.size(), nb::none());
  std::vector<Borrowed> borrowed(ports.size());
  std::vector<const DLTensor*> tensors(ports.size());
  size_t taken = 0;
  std::optional<size_t> first;
  for (size_t i = 0; i < ports.size(); ++i) {
    const bool is_named = named.contains(ports[i].name.c_str());
    if (is_named) objects[i] = named[ports[i].name.c_str()];
    if (!ports[i].is_output && taken < positional.size()) {
      if (is_named) runtime::refuse("the input ", ports[i].name, " is given both by position and by name");
      objects[i] = positional[taken++];
    }
    if (objects[i].is_none()) continue;
    borrowed[i] = {objects[i], ports[i].name, ports[i].is_output};
    tensors[i] = borrowed[i].get();
    first = first.value_or(i);
  }
  if (taken < positional.size() || !first)
    runtime::refuse("the program takes its inputs by position or by name, and its outputs by name: ", join(names));

  const lang::Device& device = device_of(tensors[*first]->device);
  const Framework framework(objects[*first], tensors[*first]->device);
  const auto shapes = [&] {
    const nb::gil_scoped_release released;
    return program.shapes(device, tensors);
  }();
  nb::dict outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].is_output) continue;
    if (objects[i].is_none()) {
      objects[i] = framework.empty(runtime::type_named(ports[i].type), shapes[i]);
      borrowed[i] = {objects[i], ports[i].name, true};
      tensors[i] = borrowed[i].get();
    }
    outputs[ports[i].name.c_str()] = objects[i];
  }
  {
    const std::optional<void*> stream = framework.stream();
    const nb::gil_scoped_release released;
    program.run(device, tensors, stream);
  }
  return outputs.size() == 1 ? nb::object(outputs.values()[0]) : nb::object(outputs);
}

nb::object public_type(const char* name) { return nb::module_::import_("treadle.lang").attr(name); }

nb::object tune(Program& program, double budget, const std::optional<std::map<std::string, int64_t>>& sizes) {
  std::atomic<bool> was_signalled = false;
  const auto interrupted = [&, caller = std::this_thread::get_id()] {
    if (!was_signalled && std::this_thread::get_id() == caller) {
      const nb::gil_scoped_acquire acquired;
      was_signalled = PyErr_CheckSignals() != 0;
    }
    return was_signalled.load();
  };
  const lang::Tuning tuning = [&] {
    const nb::gil_scoped_release released;
    return program.tune(budget, sizes.value_or(std::map<std::string, int64_t>()), interrupted);
  }();
  if (was_signalled) throw nb::python_error();
  return public_type("Tuning")(tuning.trials, tuning.rejected, tuning.speedup);
}

nb::object use_matrix_cores(Schedule& schedule, const std::string& block, const std::string& rows,
                            const std::string& columns, int64_t row_subgroups, int64_t column_subgroups,
                            int64_t depth) {
  const auto [loop, left, right] =
      schedule.use_matrix_cores(block, rows, columns, row_subgroups, column_subgroups, depth);
  return public_type("MatrixSteps")(loop, left, right);
}

template <typename Value>
std::vector<Value> each_of(const nb::args& values) {
  std::vector<Value> all;
  if (!nb::try_cast(values, all))
    throw nb::type_error(nb::str("wrong kind of argument among {!r}").format(values).c_str());
  return all;
}

void bind_schedule(nb::module_& module) {
  nb::class_<lang::Digit>(module, "Digit")
      .def(nb::init<int, int64_t, int64_t, int64_t>(), "dimension"_a = 0, "stride"_a = 1, "extent"_a = 1,
           "thread_stride"_a = 0);
  nb::class_<Schedule>(module, "Schedule")
      .def_prop_ro("name", &Schedule::name)
      .def("__str__", &Schedule::text)
      .def("blocks", &Schedule::blocks)
      .def("loops", &Schedule::loops, "block"_a)
      .def("use_rules", &Schedule::use_rules, "decisions"_a = lang::Decisions())
      .def("choices", &Schedule::choices)
      .def("trace", &Schedule::trace)
      .def("replay", &Schedule::replay, "trace"_a)
      .def("split", [](Schedule& self, const std::string& loop,
                       const nb::args& factors) { return self.split(loop, each_of<int64_t>(factors)); })
      .def("fuse", [](Schedule& self, const nb::args& loops) { return self.fuse(each_of<std::string>(loops)); })
      .def("reorder", [](Schedule& self, const nb::args& loops) { self.reorder(each_of<std::string>(loops)); })
      .def("unroll", [](Schedule& self, const nb::args& loops) { self.unroll(each_of<std::string>(loops)); })
      .def("merge", &Schedule::merge, "earlier"_a, "later"_a)
      .def("pad", &Schedule::pad, "block"_a)
      .def("parallel", &Schedule::parallel, "loop"_a)
      .def("bind", &Schedule::bind, "loop"_a, "thread_stride"_a = 1)
      .def("vectorize", &Schedule::vectorize, "loop"_a)
      .def("compute_at", &Schedule::compute_at, "block"_a, "loop"_a, "full_tile"_a = false)
      .def("inline_block", &Schedule::inline_block, "block"_a)
      .def("cache_read", &Schedule::cache_read, "buffer"_a, "readers"_a)
      .def("cache_write", &Schedule::cache_write, "block"_a)
      .def("cache_operand", &Schedule::cache_operand, "block"_a, "side"_a)
      .def("set_scope", &Schedule::set_scope, "buffer"_a, "scope"_a)
      .def("set_layout", &Schedule::set_layout, "buffer"_a, "digits"_a)
      .def("pack", &Schedule::pack, "buffer"_a, "block"_a, "lane_bytes"_a)
      .def("prefetch", &Schedule::prefetch, "buffer"_a, "bytes"_a)
      .def("pipeline", &Schedule::pipeline, "loop"_a, "turns"_a = 1)
      .def("alternate", &Schedule::alternate, "buffer"_a)
      .def("rfactor", &Schedule::rfactor, "loop"_a)
      .def("factor", &Schedule::factor, "block"_a, "group"_a)
      .def("online", &Schedule::online, "block"_a, "tile"_a)
      .def("distribute", &Schedule::distribute, "loop"_a, "digits"_a)
      .def("tensorize", &Schedule::tensorize, "loops"_a, "instruction"_a)
      .def("use_matrix_cores", use_matrix_cores, "block"_a, "rows"_a, "columns"_a, "row_subgroups"_a = 2,
           "column_subgroups"_a = 2, "depth"_a = 32);
}

}  // namespace

void bind_programs(nb::module_& module) {
  bind_schedule(module);
  nb::class_<Program>(module, "Program")
      .def("__init__", make_program, "graph"_a, "device"_a = nb::none(), nb::kw_only(), "target"_a = nb::none())
      .def_prop_ro("kernels", &Program::kernels)
      .def("text", &Program::text, "stage"_a, Released())
      .def(
          "save", [](const Program& self, const std::filesystem::path& folder) { self.save(folder); }, "folder"_a,
          Released())
      .def("tune", tune, "budget"_a, "sizes"_a = nb::none())
      .def("__call__", call);
}

}  // namespace treadle::python

#include "compiler/convert.h"

#include <algorithm>
#include <array>

#include "compiler/kernel_set.h"
#include "import/row_reader.h"
#include "ops/stored_matrix.h"
#include "schedule/rules/default_schedule.h"
#include "schedule/rules/scheduler.h"
#include "support/text.h"

namespace treadle::compiler {
namespace {

using ir::Expr;
using ir::Type;
using ops::WeightFormat;

constexpr int64_t kSliceWeights = 1 << 21;
constexpr uint64_t kOverrun = 32;

int64_t slice_rows(int64_t columns) { return std::max<int64_t>(kSliceWeights / columns, 1); }

// Plain formats are arrays of their type, which vectors can load. The others are bytes.
ir::Buffer stored_buffer(const std::string& name, const WeightFormat& format, int64_t columns, int argument) {
  return {.name = name,
          .type = format.is_quantized() ? Type::kU8 : format.fields[0].type,
          .shape = {slice_rows(columns), format.is_quantized() ? format.row_bytes(columns) : columns},
          .argument = argument,
          .written = argument == 1};
}

// The bytes of one block, from its codes and its f16 or f32 scale.
std::vector<Expr> block_bytes(const WeightFormat& format, const std::function<Expr(int64_t)>& code, const Expr& scale) {
  std::vector<Expr> bytes(format.block_bytes, 0);
  for (int64_t i = 0; i < format.block; ++i) {
    const int64_t offset = format.fields[0].bit_offset(i)->integer;
    bytes[offset / 8] = bytes[offset / 8] | (code(i) ^ format.fields[0].flipped_bits) << offset % 8;
  }
  const Type type = format.fields[1].type;
  const Expr bits = type == Type::kF32 ? bitcast(scale) : make(ir::Op::kFloatsToHalves, {scale, 0.0F});
  const int64_t first = format.fields[1].bit_offset(0)->integer / 8;
  for (int n = 0; n < bits_of(type) / 8; ++n) bytes[first + n] = (bits >> 8 * n) & 0xFF;
  return bytes;
}

class ConversionKernel {
 public:
  ConversionKernel(const WeightFormat& from, const WeightFormat& to, int64_t columns)
      : from_(from),
        to_(to),
        columns_(columns),
        rows_(ir::variable("rows", {0, slice_rows(columns)})),
        kernel_{.name = "convert",
                .buffers = {stored_buffer("from", from, columns, 0), stored_buffer("to", to, columns, 1)},
                .scalars = {rows_}} {}

  ir::Kernel scheduled(const target::Target& target) { return to_.is_quantized() ? quantize(target) : cast(target); }

 private:
  Expr source(const Expr& row, const Expr& column) const {
    if (from_.is_quantized()) return ops::StoredMatrix{"from", &from_}.decoded(row, column);
    return load("from", from_.fields[0].type, {row, column});
  }

  std::vector<ir::Loop> loops(const std::string& block, const std::vector<int64_t>& extents) const {
    std::vector<ir::Loop> all = {ir::make_loop(block + ".row", rows_)};
    for (const int64_t extent : extents) all.push_back(ir::make_loop(cat(block, ".i", all.size()), extent));
    return all;
  }

  // name[row, i...] = formula(row, i...), reduced over the last axis if there is a reducer.
  void define(const std::string& name, const std::vector<int64_t>& extents, const ir::Formula& formula,
              ir::Reducer reducer = ir::Reducer::kNone) {
    ir::Definition definition{loops(name, extents)};
    ir::Assignment assignment{name, {}, formula(variables_of(definition.spatial)), reducer};
    if (reducer != ir::Reducer::kNone) {
      definition.reduction = {definition.spatial.back()};
      definition.spatial.pop_back();
      assignment.initial = identity_of(reducer, Type::kF32);
    }
    assignment.indices = variables_of(definition.spatial);
    kernel_.buffers.push_back({name, assignment.value->type});
    for (const ir::Loop& loop : definition.spatial) kernel_.buffers.back().shape.push_back(loop.extent->bounds.high);
    definition.block = {.name = name, .assignments = {assignment}};
    kernel_.body.push_back(definition.statement());
  }

  ir::Kernel cast(const target::Target& target) {
    const std::vector<ir::Loop> axes = loops("cast", {columns_});
    const std::vector<Expr> i = variables_of(axes);
    kernel_.body.push_back(
        ir::Definition{axes, {}, {.name = "cast", .assignments = {{"to", i, source(i[0], i[1])}}}}.statement());
    schedule::Schedule schedule(kernel_);
    apply_default_schedule(schedule, target);
    return schedule.kernel();
  }

  ir::Kernel quantize(const target::Target& target) {
    const int64_t blocks = to_.padded(columns_) / to_.block;
    const auto value = [](ir::Axes i) { return load("value", Type::kF32, {i[0], i[1], i[2]}); };
    const auto of_block = [](const char* name, ir::Axes i) { return load(name, Type::kF32, {i[0], i[1]}); };
    define("value", {blocks, to_.block}, [&](ir::Axes i) {
      const Expr column = i[1] * to_.block + i[2];
      return select(column < columns_, source(i[0], column), 0);
    });
    const auto magnitude = [&](ir::Axes i) { return abs(value(i)); };
    // The least rank is that of the first peak, and is odd if that is negative.
    const auto rank = [&](ir::Axes i) {
      const Expr place = to_float(i[2] * 2) + select(value(i) < 0, 1.0F, 0.0F);
      return select(equal(magnitude(i), of_block("peak", i)), place, ir::to_float(to_.block * 2));
    };
    define("peak", {blocks, to_.block}, magnitude, ir::Reducer::kMax);
    define("rank", {blocks, to_.block}, rank, ir::Reducer::kMin);
    define("scale", {blocks}, [&](ir::Axes i) {
      const Expr peak = of_block("peak", i);
      return to_.encoder.scale(select(equal(to_int(of_block("rank", i)) & 1, 1), -peak, peak));
    });
    define("code", {blocks, to_.block}, [&](ir::Axes i) { return to_.encoder.code(value(i), of_block("scale", i)); });

    ir::Definition store{loops("store", {blocks}), {}, {.name = "store"}};
    const std::vector<Expr> i = variables_of(store.spatial);
    const auto code = [&](int64_t k) { return load("code", Type::kI32, {i[0], i[1], k}); };
    for (const Expr& byte : block_bytes(to_, code, of_block("scale", i))) {
      store.block.assignments.push_back(
          {"to", {i[0], i[1] * to_.block_bytes + std::ssize(store.block.assignments)}, byte});
    }
    kernel_.body.push_back(store.statement());

    schedule::Schedule schedule(kernel_);
    schedule.parallel(store.spatial[0].name());
    const schedule::Names stages = {"code", "scale", "rank", "peak", "value"};
    for (const std::string& stage : stages) schedule.compute_at(stage, store.spatial[1].name());
    for (const std::string& stage : stages) schedule::Scheduler(schedule, target).spread(stage, 1);
    return schedule.kernel();
  }

  const WeightFormat& from_;
  const WeightFormat& to_;
  int64_t columns_;
  Expr rows_;
  ir::Kernel kernel_;
};

void copy(const models::NeededTensor& tensor, OutputFile& file) {
  const int64_t row_bytes = tensor.format->row_bytes(tensor.columns());
  const import::RowReader read = row_reader(*tensor.source, row_bytes);
  const int64_t most = slice_rows(tensor.columns());
  std::vector<std::byte> slice;
  for (int64_t first = 0; first < tensor.rows(); first += most) {
    slice.resize(std::min(most, tensor.rows() - first) * row_bytes);
    read(first, slice);
    file.append(slice);
  }
}

}  // namespace

const Converter::Program& Converter::program(const WeightFormat& from, const WeightFormat& to, int64_t columns) {
  Program& program = programs_[{from.name, to.name, columns}];
  if (program.kernel) return program;
  if (!cpu_) cpu_ = runtime::open_device("cpu");
  const target::Target target = target::target_for(cpu_->info());
  KernelSet kernels(target);
  kernels.add("", [&] { return ConversionKernel(from, to, columns).scheduled(target); });
  kernels.lower();
  const runtime::Library library = kernels.emit();
  program.per_lane = kernels.entries()[0].lowered.launches[0].kernel;
  program.module = cpu_->load(library.modules[0]);
  program.kernel = program.module->kernel(library.kernels[0].info);
  return program;
}

void Converter::append(const models::NeededTensor& tensor, OutputFile& file) {
  if (tensor.source->format == tensor.format->name) return copy(tensor, file);
  const WeightFormat& from = *ops::find_format(tensor.source->format);
  const int64_t columns = tensor.columns();
  const Program& convert = program(from, *tensor.format, columns);
  const int64_t most = slice_rows(columns);
  const int64_t from_bytes = from.row_bytes(columns);
  const int64_t to_bytes = tensor.format->row_bytes(columns);
  const auto before = cpu_->allocate(most * from_bytes + kOverrun, runtime::Memory::kHost);
  const auto after = cpu_->allocate(most * to_bytes + kOverrun, runtime::Memory::kHost);
  const std::array arguments = {runtime::BufferRef{before.get()}, runtime::BufferRef{after.get()}};
  const import::RowReader read = row_reader(*tensor.source, from_bytes);
  for (int64_t first = 0; first < tensor.rows(); first += most) {
    const std::array rows = {static_cast<int32_t>(std::min(most, tensor.rows() - first))};
    read(first, before->mapped().first(rows[0] * from_bytes));
    const auto list = cpu_->record();
    list->launch(*convert.kernel, arguments, rows, group_count(convert.per_lane, rows));
    list->run();
    file.append(after->mapped().first(rows[0] * to_bytes));
  }
}

}  // namespace treadle::compiler

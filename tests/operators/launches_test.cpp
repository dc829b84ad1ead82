// The shape of the library's kernels on a GPU, which their speed depends on. tests/oracle checks their results.
#include <gtest/gtest.h>

#include <deque>

#include "compiler/scheduled_model.h"
#include "ir/walk.h"
#include "lang/graph_program.h"
#include "lower/lower.h"
#include "operators/builder.h"

namespace treadle::operators {
namespace {

// With no extents given, an axis has 9. An optional input is left out unless it is `wanted`.
std::vector<lower::Lowered> kernels_of(std::string_view name, const std::map<char, int64_t>& extents,
                                       const std::vector<double>& options, const Limits& limits = {},
                                       std::string_view wanted = "") {
  const Operator& definition = find_operator(name);
  std::deque<std::vector<int64_t>> shapes;
  std::deque<DLTensor> storage;
  std::vector<const DLTensor*> tensors;
  for (const Parameter& parameter : definition.parameters) {
    std::vector<int64_t>& shape = shapes.emplace_back();
    for (const char axis : parameter.axes) shape.push_back(extents.contains(axis) ? extents.at(axis) : 9);
    const bool is_float = parameter.types == kFloats || parameter.types.starts_with('=');
    storage.push_back(
        {.data = reinterpret_cast<void*>(uintptr_t{runtime::kTensorAlignment}),
         .device = {kDLCUDA, 0},
         .ndim = static_cast<int32_t>(shape.size()),
         .dtype = runtime::type_named(is_float ? "float16" : parameter.types.substr(0, parameter.types.find(' '))),
         .shape = shape.data()});
    tensors.push_back(parameter.use != Use::kOptionalInput || parameter.name == wanted ? &storage.back() : nullptr);
  }
  const Request request(definition, tensors, options);
  std::vector<Placement> placements;
  for (size_t i = 0; i < tensors.size(); ++i)
    placements.push_back(tensors[i] != nullptr ? place(request, i) : Placement());

  const target::Target target = target::targets_named("cuda:sm_90a")[0];
  Builder builder(request, placements, limits, target);
  definition.define(builder);
  const compiler::Program program = lang::graph_program({std::move(builder).finish()}, target);
  const compiler::ScheduledModel scheduled(program, target, {});
  std::vector<lower::Lowered> kernels;
  for (const relax::Call& call : program.graphs[0].calls)
    kernels.push_back(lower::lower(scheduled.kernel(call), target));
  return kernels;
}

void expect_one_wide_pass(const std::vector<lower::Lowered>& kernels) {
  ASSERT_EQ(kernels.size(), 1);
  ASSERT_EQ(kernels[0].launches.size(), 1);
  EXPECT_EQ(kernels[0].workspace_bytes, 0);
  const ir::Kernel& kernel = kernels[0].launches[0].kernel;
  std::set<int> load_widths;
  std::set<size_t> store_widths;
  for (const ir::Statement& statement : kernel.body) {
    for_each_expr(statement, [&](const ir::Expr& expr) {
      for (const ir::Expr& load : loads_in(expr)) {
        if (kernel.buffer(load->name).scope == ir::Scope::kGlobal) load_widths.insert(load->width);
      }
    });
  }
  walk(kernel.body, [&](const ir::Statement& statement, const ir::Nest&) {
    const auto* store = statement.as<ir::Store>();
    if (store != nullptr && kernel.buffer(store->buffer).type == ir::Type::kF16)
      store_widths.insert(store->values.size());
  });
  EXPECT_EQ(load_widths, std::set{4}) << kernel.name;
  EXPECT_EQ(store_widths, std::set<size_t>{4}) << kernel.name;
}

TEST(Launches, ANormIsOnePassOfWideAccesses) {
  for (const int64_t width : {128, 5120, 1 << 17}) {
    SCOPED_TRACE(width);
    const std::map<char, int64_t> extents = {{'H', width}, {'G', 1}};
    for (const char* name : {"rms_norm", "add_layer_norm"}) expect_one_wide_pass(kernels_of(name, extents, {1e-6}));
    expect_one_wide_pass(kernels_of("quantized_rms_norm", extents, {1e-6, 0}, {}, "residual"));
    expect_one_wide_pass(kernels_of("norm_input_gradient", extents, {1e-6, 1}));
    expect_one_wide_pass(kernels_of("softmax", extents, {}));
  }
}

TEST(Launches, RopeIsOnePassOfWideAccesses) {
  expect_one_wide_pass(kernels_of("rope", {{'D', 128}, {'R', 32}}, {0, 0}));
}

TEST(Launches, ExpertsTakeThreeForOneTokenAndMatrixInstructionsForMany) {
  const std::map<char, int64_t> extents = {{'E', 64}, {'K', 6}, {'H', 2048}, {'F', 1408}, {'G', 2816}};
  size_t launches = 0;
  for (const lower::Lowered& kernel : kernels_of("fused_moe", extents, {}, {{'T', 1}}))
    launches += kernel.launches.size();
  EXPECT_EQ(launches, 3);
  size_t products = 0;
  for (const lower::Lowered& kernel : kernels_of("fused_moe", extents, {}, {{'T', 512}}))
    products += kernel.launches.back().kernel.instructions.size();
  EXPECT_EQ(products, 2);
}

}  // namespace
}  // namespace treadle::operators

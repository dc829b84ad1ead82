// A kernel written, scheduled, run and saved from C++.
//
//   softmax-cpp [DEVICE [FOLDER]]    with a folder, it also tunes the kernel and saves it there
#include <treadle/lang.h>

#include <array>
#include <cmath>
#include <iostream>

namespace lang = treadle::lang;

namespace {

constexpr int64_t kWidth = 100;

lang::Graph softmax() {
  lang::Graph graph("softmax");
  const lang::Expr rows = graph.size("rows", 1024);
  const lang::Tensor x = graph.input("x", {rows, kWidth});
  const lang::Tensor peak = graph.max("peak", {rows}, kWidth, [&](auto i) { return x(i[0], i[1]); });
  const auto weight = [&](auto i) { return exp(x(i[0], i[1]) - peak(i[0])); };
  const lang::Tensor total = graph.sum("total", {rows}, kWidth, weight);
  graph.output("y", {rows, kWidth}, [&](auto i) { return weight(i) / total(i[0]); });
  return graph;
}

// Each row goes to one of a CPU's threads, or to one of a GPU's groups.
void schedule_by_rows(lang::Schedule kernel) {
  const std::string row = kernel.loops("y")[0];
  kernel.parallel(row);
  kernel.compute_at("total", row);
  kernel.compute_at("peak", row);
}

// For a row of 0, 0.1, 0.2 and so on, the weights are a geometric series.
double error_of(const lang::Program& program, const lang::Device& device) {
  std::array<int64_t, 2> shape = {3, kWidth};
  alignas(16) std::array<float, 3 * kWidth> numbers{};
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = 0.1F * static_cast<float>(i);
  const lang::Array x(device, {numbers.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0});
  const lang::Array y(device, {3, kWidth}, "float32");
  program.run(device, std::array{&x.tensor(), &y.tensor()});

  const lang::Array result = y.to(lang::Device("cpu"));
  double error = 0;
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double expected =
        std::exp(0.1 * static_cast<double>(i % kWidth)) * std::expm1(0.1) / std::expm1(0.1 * kWidth);
    error += std::abs(static_cast<const float*>(result.tensor().data)[i] - expected);
  }
  return error;
}

}  // namespace

int main(int argc, char** argv) try {
  const lang::Device device(argc > 1 ? argv[1] : "auto");
  lang::Program program(softmax(), device);
  std::cout << "error with the default schedule: " << error_of(program, device) << '\n';
  if (argc > 2) {
    std::cout << "trials in 4 seconds of tuning: " << program.tune(4, {{"rows", 64}}).trials << '\n';
    program.save(argv[2]);
  }
  schedule_by_rows(program.kernels()[0]);
  std::cout << "error with a row to each group: " << error_of(program, device) << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}

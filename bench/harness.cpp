// Times the cases with Google Benchmark. Its own flags are --device cuda, --threads N and --odd.

#include "harness.h"

#include <benchmark/benchmark.h>

#include <cmath>
#include <cstdlib>
#include <string_view>

namespace bench {
namespace {

bool uses_odd_sizes = false;
uint64_t inputs_made = 0;

/// SplitMix64's output function, as a number in [0, 1) that a float holds exactly.
double scramble(uint64_t stream, uint64_t position) {
  uint64_t bits = ((stream << 40) + position + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return static_cast<double>(bits >> 40) * 0x1p-24;
}

#ifdef BENCH_LIBTORCH

Tensor from_values(const std::vector<float>& values) { return torch::tensor(values); }
std::vector<double> values_of(const Tensor& x) {
  const Tensor packed = x.detach().to(float64).contiguous();
  return {packed.data_ptr<double>(), packed.data_ptr<double>() + packed.numel()};
}
void finish_work() {}

#else

Tensor from_values(const std::vector<float>& values) { return spool::tensor(values); }
std::vector<double> values_of(const Tensor& x) { return x.to_vector<double>(); }
void finish_work() { spool::wait_all(); }

#endif

template <class Spread>
Tensor generate(const std::vector<int64_t>& shape, Spread spread) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  std::vector<float> values(count);
  ++inputs_made;
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(spread(scramble(inputs_made, i)));
  }
  return from_values(values).reshape(shape).clone();
}

/// The result's length, and its projection on a fixed random direction, which any misplaced or
/// wrong element moves.
struct Fingerprint {
  double norm = 0;
  double projection = 0;
};

Fingerprint fingerprint(const Tensor& result, Case::Result kind) {
  const std::vector<double> values = values_of(result);
  Fingerprint print;
  for (size_t i = 0; i < values.size(); ++i) {
    print.norm += values[i] * values[i];
    print.projection += values[i] * (scramble(0, i) + 0.5) * (i % 2 == 0 ? 1 : -1);
  }
  print.norm = std::sqrt(print.norm);
  // Draws differ between the libraries, so only their spread is compared.
  if (kind == Case::Result::standard_normal) print.projection = 0;
  return print;
}

/// The case being timed. Only one keeps its inputs at a time.
struct Prepared {
  std::string name;
  Step step;
  Fingerprint print;
} prepared;

void time_case(benchmark::State& state, const std::string& name, const std::function<Step()>& make,
               Case::Result kind) {
  if (prepared.name != name) {
    prepared = {};
    inputs_made = 0;
    Step step = make();
    step();
    step();
    const Fingerprint print = fingerprint(step(), kind);
    prepared = {name, std::move(step), print};
  }
  while (state.KeepRunningBatch(state.max_iterations)) {
    for (benchmark::IterationCount i = 0; i < state.max_iterations; ++i) prepared.step();
    finish_work();
  }
  state.counters["norm"] = prepared.print.norm;
  state.counters["projection"] = prepared.print.projection;
}

}  // namespace

Case::Case(const std::string& name, std::function<Step()> make, Result result) {
  benchmark::RegisterBenchmark(name.c_str(), [name, make = std::move(make), result](auto& state) {
    time_case(state, name, make, result);
  })->UseRealTime();
}

int64_t sized(int64_t size) { return uses_odd_sizes ? (size - size / 13) | 1 : size; }

Tensor input(const std::vector<int64_t>& shape, double scale) {
  return generate(shape, [&](double unit) { return (2 * unit - 1) * scale; });
}

Tensor indices(const std::vector<int64_t>& shape, int64_t limit) {
  return generate(shape, [&](double unit) { return std::floor(unit * static_cast<double>(limit)); })
      .to(int64);
}

Tensor parameter(const std::vector<int64_t>& shape) {
  return input(shape, 1 / std::sqrt(static_cast<double>(shape.back()))).requires_grad_(true);
}

}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  [[maybe_unused]] bool uses_gpu = false;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    if (flag == "--odd") {
      bench::uses_odd_sizes = true;
    } else if (flag == "--threads" && i + 1 < argc) {
      lib::set_num_threads(std::atoi(argv[++i]));
    } else if (flag == "--device" && i + 1 < argc) {
      uses_gpu = std::string_view(argv[++i]) == "cuda";
    } else {
      benchmark::ReportUnrecognizedArguments(2, argv + i - 1);
      return 2;
    }
  }
#ifndef BENCH_LIBTORCH
  const spool::DeviceScope scope(uses_gpu ? spool::Device::cuda() : spool::Device::cpu());
#endif
  benchmark::RunSpecifiedBenchmarks();
  bench::prepared = {};
}

// The program of spool or of libtorch.

#include "harness.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>

#ifdef BENCH_LIBTORCH
#include <ATen/Version.h>
#include <torch/version.h>
#else
#include <spool/backends/cpu/isa.h>
#endif

namespace bench {
namespace {

#ifdef BENCH_LIBTORCH

/// PyTorch convolves in TF32 by default, and is timed so. Its results are checked without it, or
/// they could not be held to float32's tolerance.
class NoTf32 {
 public:
  NoTf32() { at::globalContext().setAllowTF32CuDNN(false); }
  ~NoTf32() { at::globalContext().setAllowTF32CuDNN(was_allowed_); }

 private:
  bool was_allowed_ = at::globalContext().allowTF32CuDNN();
};

Tensor from_values(const std::vector<float>& values) { return placed(torch::tensor(values)); }
std::vector<double> values_of(const Tensor& x) {
  if (x.is_complex()) return values_of(torch::view_as_real(x.detach().resolve_conj()));
  const Tensor packed = x.detach().to(torch::kCPU, float64).contiguous();
  return {packed.data_ptr<double>(), packed.data_ptr<double>() + packed.numel()};
}
void finish_work() {
  if (table::device.is_cuda()) torch::cuda::synchronize();
}
Setting own_setting() { return {{"version", TORCH_VERSION}, {"isa", at::get_cpu_capability()}}; }
bool tf32_in_products() { return at::globalContext().allowTF32CuBLAS(); }
bool tf32_in_convolutions() { return at::globalContext().allowTF32CuDNN(); }

#else

struct NoTf32 {};

Tensor from_values(const std::vector<float>& values) { return spool::tensor(values); }
std::vector<double> values_of(const Tensor& x) {
  return (x.is_complex() ? spool::view_as_real(x.detach()) : x).to_vector<double>();
}
void finish_work() { spool::wait_all(); }
Setting own_setting() {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(&spool::get_num_threads), &library);
  return {{"compiler", BENCH_COMPILER},
          {"isa", spool::detail::cpu::cpu_instruction_set()},
          {"library", std::filesystem::canonical(library.dli_fname)}};
}
bool tf32_in_products() { return spool::allow_tf32(); }
bool tf32_in_convolutions() { return spool::allow_tf32(); }

#endif

/// A function of a library that the process has loaded, or null.
template <class Signature>
Signature* loaded(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name));
}

Setting setting() {
  Setting found = own_setting();
  found["threads"] = std::to_string(lib::get_num_threads());
  if (is_gpu_run()) {
    found["TF32 in products"] = tf32_in_products() ? "on" : "off";
    found["TF32 in convolutions"] = tf32_in_convolutions() ? "on" : "off";
  }
  if (const auto version = loaded<const int*()>("dnnl_version")) {
    found["oneDNN"] = std::to_string(version()[0]) + '.' + std::to_string(version()[1]) + '.' +
                      std::to_string(version()[2]);
  }
  const auto isa = loaded<int()>("dnnl_get_effective_cpu_isa");
  const auto name_of = loaded<const char*(int)>("dnnl_cpu_isa2str");
  if (isa != nullptr && name_of != nullptr) found["oneDNN isa"] = name_of(isa());
  if (const auto core = loaded<const char*()>("openblas_get_corename")) {
    found["OpenBLAS isa"] = core();
  }
  return found;
}

double tolerance_of(const Tensor& result) {
  const table::DType dtype = table::dtype_of(result);
  if (dtype == bfloat16) return 3e-2;
  if (dtype == float16) return 1e-2;
  return dtype == float32 || dtype == table::complex64 ? 1e-3 : 1e-9;
}

class TensorTrial final : public Trial {
 public:
  explicit TensorTrial(Step step) : step_(std::move(step)) {}

  void repeat(int64_t count) override {
    for (int64_t i = 0; i < count; ++i) force(step_());
    finish_work();
  }

  Outcome step_and_read() override {
    const Tensor result = step_();
    until_checked_.reset();
    Outcome outcome = {values_of(result), result.element_size()};
    outcome.tolerance = std::max(outcome.tolerance, tolerance_of(result));
    return outcome;
  }

 private:
  Step step_;
  std::optional<NoTf32> until_checked_{std::in_place};
};

class TrialOfMany final : public Trial {
 public:
  TrialOfMany(StepOfMany step, double tolerance) : step_(std::move(step)), tolerance_(tolerance) {}

  void repeat(int64_t count) override {
    for (int64_t i = 0; i < count; ++i) {
      for (const Tensor& result : step_()) force(result);
    }
    finish_work();
  }

  Outcome step_and_read() override {
    const Tensors results = step_();
    until_checked_.reset();
    Outcome outcome = {values_of(results[0]), results[0].element_size(), tolerance_};
    for (const Tensor& result : results) {
      if (&result != results.data()) outcome.more_values.push_back(values_of(result));
      outcome.tolerance = std::max(outcome.tolerance, tolerance_of(result));
    }
    return outcome;
  }

  int steps_before_check() const override { return 0; }

 private:
  StepOfMany step_;
  double tolerance_;
  std::optional<NoTf32> until_checked_{std::in_place};
};

}  // namespace

void add_case_of_many(const std::string& name, std::function<StepOfMany()> make, Result result,
                      double tolerance) {
  add_case(
      name,
      [make = std::move(make), tolerance] {
        return std::make_unique<TrialOfMany>(make(), tolerance);
      },
      result);
}

Case::Case(const std::string& name, std::function<Step()> make, Result result) {
  add_case(
      name, [make = std::move(make)] { return std::make_unique<TensorTrial>(make()); }, result);
}

Tensor input(const Sizes& shape, double scale) {
  const Tensor x = from_values(random_values(shape, scale)).reshape(shape).clone();
  return is_bfloat16_form() ? x.to(bfloat16) : x;
}

Tensor indices(const Sizes& shape, int64_t limit) {
  const Tensor whole = from_values(random_indices(shape, limit)).reshape(shape).clone();
  return whole.to(int64);
}

Tensor parameter(const Sizes& shape) {
  return input(shape, 1 / std::sqrt(static_cast<double>(shape.back()))).requires_grad_(true);
}

}  // namespace bench

int main(int argc, char** argv) {
  const bench::Flags flags = bench::parse_flags(argc, argv);
  if (flags.threads != 0) lib::set_num_threads(flags.threads);
#ifdef BENCH_LIBTORCH
  if (flags.uses_gpu) table::device = torch::Device(torch::kCUDA, 0);
#else
  const spool::DeviceScope scope(flags.uses_gpu ? spool::Device::cuda() : spool::Device::cpu());
#endif
  bench::add_table_cases();
  bench::add_formula_cases();
  bench::add_layer_cases();
  bench::add_optimizer_cases();
  if (bench::is_gpu_run()) {
    bench::add_large_products();
    bench::add_long_attention();
    bench::add_long_gpt();
    for (const char* group : {"small", "large", "gemm", "formulas", "layers", "train", "deep"})
      bench::add_bfloat16_forms(group);
  }
  return bench::run_cases(flags, bench::setting);
}

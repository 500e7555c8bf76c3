#include "tests/backends/cuda/compare.h"

#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/random/random.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/tensor/dispatch.h>

#include <cstdlib>
#include <string_view>

namespace spool::test {

bool is_emulated() {
  const char* library = std::getenv("SPOOL_CUDA_LIBRARY");
  return library != nullptr && std::string_view(library).ends_with("emulation.so");
}

Tensor sample(const Shape& shape, DType dtype) {
  static Generator generator(7);
  if (is_floating_point(dtype)) return randn(shape, generator, {.dtype = dtype});
  const int64_t high = dtype == bool_ ? 2 : 100;
  return randint(detail::is_unsigned(dtype) ? 0 : -high, high, shape, generator, {.dtype = dtype});
}

void check_same(const Tensor& got, const Tensor& expected, double relative) {
  REQUIRE(got.dtype() == expected.dtype());
  REQUIRE(got.shape() == expected.shape());
  const Tensor copy = got.detach().to(Device::cpu());
  if (equal(copy, expected)) return;
  const Tensor reference = expected.detach().to(float64);
  const double scale = nan_to_num(reference, {0, 0, 0}).abs().max().item<double>();
  if ((copy.to(float64) - reference).abs().max().item<double>() < relative * scale) return;
  CHECK(difference(to_array(copy), to_array(expected), {relative, scale}) == "");
}

void check_against_cpu(const std::function<Tensor(const Tensors&)>& op, const Tensors& inputs,
                       double relative, bool differentiate) {
  Tensors here;
  Tensors there;
  for (const Tensor& input : inputs) {
    const bool wants_grad = differentiate && is_floating_point(input.dtype());
    here.push_back(input.clone().requires_grad_(wants_grad));
    there.push_back(input.to(gpu).requires_grad_(wants_grad));
  }
  const Tensor expected = op(here);
  const Tensor got = op(there);
  CHECK(got.device() == gpu);
  check_same(got, expected, relative);
  if (!differentiate) return;

  const Tensor seed = sample(expected.shape(), expected.dtype());
  expected.backward(seed);
  got.backward(seed.to(gpu));
  for (size_t i = 0; i < inputs.size(); ++i) {
    INFO("the gradient of input ", i);
    if (here[i].requires_grad()) check_same(there[i].grad(), here[i].grad(), relative);
  }
}

std::string error_from(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.message();
  }
  return "";
}

}  // namespace spool::test

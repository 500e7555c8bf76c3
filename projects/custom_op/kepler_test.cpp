#include "kepler.h"

#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace sp = spool;

namespace {

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("expected that " + what);
}

void test_values() {
  const sp::Tensor E = sp::linspace(-7, 7, 50, {.dtype = sp::float64}).unsqueeze(1);
  const sp::Tensor e = sp::tensor({0.0, 0.3, 0.9}, {.dtype = sp::float64});
  const sp::Tensor M = E - e * sp::sin(E);
  expect(sp::allclose(solve_kepler(M, e), E, {.rtol = 0, .atol = 1e-12}), "it finds E again");
  expect(solve_kepler(sp::ones({2}), sp::tensor(0.5)).dtype() == sp::float32, "float32 stays so");
  expect(solve_kepler(sp::ones({0, 3}), e).numel() == 0, "an empty input gives an empty result");
}

void test_derivatives() {
  const sp::Tensor M = sp::tensor({{-2.0}, {0.1}, {4.0}}, {.dtype = sp::float64}).requires_grad_();
  const sp::Tensor e = sp::tensor({0.2, 0.8}, {.dtype = sp::float64}).requires_grad_();
  const auto op = [](const std::vector<sp::Tensor>& in) { return solve_kepler(in[0], in[1]); };
  // Each throws an error that names the worst mismatch.
  sp::gradcheck(op, {M, e});
  sp::gradgradcheck(op, {M, e});
}

bool is_refused(const sp::Tensor& M, const sp::Tensor& e) {
  try {
    solve_kepler(M, e);
    return false;
  } catch (const sp::Error&) {
    return true;
  }
}

void test_bad_input() {
  expect(is_refused(sp::tensor(1.0), sp::tensor(1.5)), "an eccentricity of 1.5 is refused");
  expect(is_refused(sp::tensor(1), sp::tensor(0.5)), "integers are refused");
}

}  // namespace

int main() try {
  test_values();
  test_derivatives();
  test_bad_input();
  std::cout << "passed\n";
} catch (const std::exception& error) {
  std::cerr << "failed: " << error.what() << '\n';
  return 1;
}

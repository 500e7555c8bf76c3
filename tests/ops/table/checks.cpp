// What follows from each row of the table without a reference.

#include <doctest/doctest.h>

#include <complex>
#include <optional>
#include <set>

#include "tests/ops/table/table.h"
#include "tests/support/device.h"

using namespace table;

namespace {

constexpr int64_t n = 6;

std::optional<Tensor> result_unless_refused(const Row& row, const Arguments& all) {
  try {
    return row.call(all);
  } catch (const spool::Error&) {
    return {};
  }
}

/// Empty if the op refuses the dtype.
std::optional<Tensor> dense_result(const Row& row, DType dtype) {
  if (!applies(row, dtype, Layout::dense)) return {};
  return result_unless_refused(row, Operands(row, n, dtype, Layout::dense).arguments());
}

std::array<Tensor*, 5> slots_of(Arguments& all) { return {&all.a, &all.b, &all.c, &all.d, &all.e}; }

/// The same values, with the floating ones as complex128.
Arguments as_complex(Arguments all) {
  for (Tensor* x : slots_of(all)) {
    if (x->defined() && x->is_floating_point()) *x = x->to(complex128);
  }
  return all;
}

/// Whether the op itself, and no kernel by default, says that a complex dtype is the trouble.
bool blames_complex(const std::string& message) {
  return message.find("is not supported; convert") == std::string::npos &&
         message.find("complex") != std::string::npos;
}

bool is_repeatable(const Row& row) { return !row.has(draws) && !row.has(uninitialised); }

Arguments dense_copies(Arguments all) {
  for (Tensor* x : slots_of(all)) {
    if (x->defined()) *x = x->contiguous().clone();
  }
  return all;
}

/// Whether the norm of the difference is within the rounding of the coarser dtype.
bool agree(const Tensor& got, const Tensor& expected) {
  if (got.shape() != expected.shape()) return false;
  if (got.is_complex() || expected.is_complex()) {
    const auto parts = [](const Tensor& x) {
      return view_as_real(x.to(promote_types(x.dtype(), complex64)));
    };
    return agree(parts(got), parts(expected));
  }
  if (!got.is_floating_point()) return equal(got, expected);
  if (allclose(got, expected, {0, 0, true})) return true;
  const double tolerance = got.element_size() == 2 ? 3e-2 : got.element_size() == 4 ? 1e-4 : 1e-12;
  const Tensor wide = expected.to(float64);
  return norm(got.to(float64) - wide).item<double>() <= tolerance * norm(wide).item<double>();
}

/// The row's result on a device, and then its gradients.
Tensors results_on(spool::Device device, const Row& row, DType dtype) {
  Arguments all = Operands(row, n, dtype, Layout::dense).arguments();
  Tensors leaves;
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    Tensor& x = *slots_of(all).at(i);
    x = x.to(device).detach();
    if (has_backward(row, dtype) && row.inputs[i].role == Role::variable) {
      leaves.push_back(x.requires_grad_());
    }
  }
  const spool::DeviceScope scope(device);
  spool::manual_seed(0);
  Tensors results = {row.call(all)};
  const Tensor y = results[0];
  if (leaves.empty() || !y.requires_grad()) return results;
  const Tensor seed = spool::rand(y.shape()).to(y.dtype());
  for (const Tensor& gradient : gradients(y, leaves, seed)) results.push_back(gradient);
  return results;
}

}  // namespace

TEST_CASE("each row gives on a GPU what it gives on the CPU" *
          doctest::skip(spool::test::test_device().is_cpu())) {
  const spool::Device gpu = spool::test::test_device();
  for (const Row& row : rows(n)) {
    for (const auto& dtype : dtypes) {
      if (!dense_result(row, dtype.value)) continue;
      INFO(row.name, ", ", std::string(dtype.name));
      const Tensors expected = results_on(spool::Device::cpu(), row, dtype.value);
      Tensors got;
      CHECK_NOTHROW(got = results_on(gpu, row, dtype.value));
      for (size_t i = 0; i < got.size(); ++i) {
        CAPTURE(i);
        CHECK(got[i].device() == gpu);
        if (row.has(uninitialised) || (i > 0 && row.has(breaks_ties))) continue;
        CHECK(agree(got[i].detach().to(spool::Device::cpu()), expected.at(i).detach()));
      }
    }
  }
}

TEST_CASE("each row of the table has a name of its own, and takes some dtype") {
  std::set<std::string> names;
  for (const Row& row : rows(n)) {
    CAPTURE(row.name);
    CHECK(names.insert(row.name).second);
    CHECK(row.name.find('/') == std::string::npos);
    CHECK((dense_result(row, float32) || dense_result(row, int64) || dense_result(row, complex64)));
  }
}

TEST_CASE("no row's result depends on the layout of its inputs") {
  for (const Row& row : rows(n)) {
    for (const auto& dtype : dtypes) {
      if (!is_repeatable(row) || !dense_result(row, dtype.value)) continue;
      for (const auto& layout : layouts) {
        if (!applies(row, dtype.value, layout.value)) continue;
        INFO(row.name, ", ", std::string(dtype.name), ", ", std::string(layout.name));
        const Arguments given = Operands(row, n, dtype.value, layout.value).arguments();
        const Tensor expected = row.call(dense_copies(given));
        CHECK(agree(row.call(given), expected));
      }
    }
  }
}

TEST_CASE("each row gives in float32 what it gives in float64") {
  for (const Row& row : rows(n)) {
    const auto narrow = dense_result(row, float32);
    const auto wide = dense_result(row, float64);
    if (!is_repeatable(row) || !narrow || !wide) continue;
    CAPTURE(row.name);
    CHECK(agree(*narrow, *wide));
  }
}

TEST_CASE("each row's gradient is that of finite differences") {
  for (const Row& row : rows(n)) {
    if (!is_repeatable(row) || !has_backward(row, float64) || !dense_result(row, float64)) continue;
    Operands operands(row, n, float64, Layout::dense);
    const Tensors leaves = operands.require_grad();
    const spool::FunctionOfMany f = [&](const Tensors&) { return row.call(operands.arguments()); };
    const Tensor y = f(leaves);
    // Finite differences need the precision of float64.
    if (y.dtype() != float64 || !y.requires_grad()) continue;
    CAPTURE(row.name);
    CHECK(gradcheck(f, leaves, {.raise_exception = false}));
  }
}

TEST_CASE("each row refuses complex numbers by name, or extends its real result to them") {
  for (const Row& row : rows(n)) {
    const auto real = dense_result(row, float64);
    if (!real || !applies(row, complex128, Layout::dense)) continue;
    CAPTURE(row.name);
    Arguments on_real_axis = as_complex(Operands(row, n, float64, Layout::dense).arguments());
    on_real_axis.like = {complex128};
    try {
      const Tensor extended = row.call(on_real_axis);
      if (is_repeatable(row)) CHECK(agree(extended, *real));
    } catch (const spool::Error& error) {
      const std::string message = error.message();
      CAPTURE(message);
      CHECK(blames_complex(message));
    }
  }
}

TEST_CASE("no row ignores the imaginary parts of one input among real ones") {
  for (const Row& row : rows(n)) {
    if (!is_repeatable(row) || row.inputs.size() < 2) continue;
    for (size_t i = row.has(in_place) ? 1 : 0; i < row.inputs.size(); ++i) {
      const auto mixed = [&] {
        Arguments all = Operands(row, n, float64, Layout::dense).arguments();
        Tensor& x = *slots_of(all).at(i);
        x = x + values_for(row.inputs[i], complex128, i) * std::complex(0.0, 0.125);
        return all;
      };
      const auto result = result_unless_refused(row, mixed());
      if (!result) continue;
      INFO(row.name, ", input ", i);
      const auto promoted = result_unless_refused(row, as_complex(mixed()));
      CHECK((promoted && agree(*result, *promoted)));
    }
  }
}

// Along one complex line through the inputs, which any missing conjugate in a rule would spoil.
TEST_CASE("each row's complex derivatives are those of finite differences") {
  for (const Row& row : rows(n)) {
    if (!is_repeatable(row) || !has_backward(row, complex128) || !dense_result(row, complex128)) {
      continue;
    }
    const Arguments point = Operands(row, n, complex128, Layout::dense).arguments();
    const auto along_line = [&](const Tensor& step) {
      Arguments all = point;
      for (size_t i = 0; i < row.inputs.size(); ++i) {
        if (row.inputs[i].role != Role::variable) continue;
        Tensor& x = *slots_of(all).at(i);
        x = x + step * values_for({row.inputs[i].sizes, {-1, 1}}, complex128, i + 10);
      }
      return row.call(all);
    };
    const Tensor step = spool::zeros({}, {.dtype = complex128, .requires_grad = true});
    const Tensor y = along_line(step);
    if (spool::detail::real_dtype(y.dtype()) != float64 || !y.requires_grad()) continue;
    const Tensor weights = values_for({{y.numel()}, {-1, 1}}, complex128, 20).view(y.shape());
    const spool::FunctionOfOne f = [&](const Tensor& t) { return sum(along_line(t) * weights); };
    CAPTURE(row.name);
    CHECK(gradcheck(f, step, {.raise_exception = false}));
    CHECK(gradgradcheck(f, step, {.raise_exception = false}));
  }
}

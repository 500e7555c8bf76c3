// What follows from each row of the table without a reference.

#include <doctest/doctest.h>

#include <optional>
#include <set>

#include "tests/ops/table/table.h"

using namespace table;

namespace {

constexpr int64_t n = 6;

/// Empty if the op refuses the dtype.
std::optional<Tensor> dense_result(const Row& row, DType dtype) {
  if (!applies(row, dtype, Layout::dense)) return {};
  try {
    return row.call(Operands(row, n, dtype, Layout::dense).arguments());
  } catch (const spool::Error&) {
    return {};
  }
}

/// Whether a message starts with the name of an op, and says that a complex dtype is the trouble.
bool blames_complex(const std::string& message) {
  return !message.starts_with("dispatch") && message.find("complex") != std::string::npos;
}

bool is_repeatable(const Row& row) { return !row.has(draws) && !row.has(uninitialised); }

Arguments dense_copies(Arguments all) {
  for (Tensor* x : {&all.a, &all.b, &all.c, &all.d, &all.e}) {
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
  const double tolerance = got.element_size() == 2 ? 3e-2 : got.element_size() == 4 ? 1e-4 : 1e-12;
  const Tensor wide = expected.to(float64);
  return norm(got.to(float64) - wide).item<double>() <= tolerance * norm(wide).item<double>();
}

}  // namespace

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
    Arguments on_real_axis = Operands(row, n, float64, Layout::dense).arguments();
    on_real_axis.like = {complex128};
    for (Tensor* x :
         {&on_real_axis.a, &on_real_axis.b, &on_real_axis.c, &on_real_axis.d, &on_real_axis.e}) {
      if (x->defined() && x->is_floating_point()) *x = x->to(complex128);
    }
    try {
      const Tensor extended = row.call(on_real_axis);
      if (is_repeatable(row)) CHECK(agree(extended, *real));
    } catch (const spool::Error& error) {
      const std::string message = error.what();
      CAPTURE(message);
      CHECK(blames_complex(message));
    }
  }
}

// An op that dropped an imaginary part, or a conjugate in its rule, would fail this.
TEST_CASE("each row's complex gradient is that of finite differences") {
  constexpr int64_t small = 4;
  for (const Row& row : rows(small)) {
    if (!is_repeatable(row) || !has_backward(row, complex128)) continue;
    if (!applies(row, complex128, Layout::dense)) continue;
    Operands operands(row, small, complex128, Layout::dense);
    const Tensors leaves = operands.require_grad();
    const spool::FunctionOfMany f = [&](const Tensors&) { return row.call(operands.arguments()); };
    Tensor y;
    try {
      y = f(leaves);
    } catch (const spool::Error&) {
      continue;
    }
    if ((y.dtype() != float64 && y.dtype() != complex128) || !y.requires_grad()) continue;
    CAPTURE(row.name);
    CHECK(gradcheck(f, leaves, {.raise_exception = false}));
    CHECK(gradgradcheck(f, leaves, {.raise_exception = false}));
  }
}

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
    CHECK((dense_result(row, float32) || dense_result(row, int64)));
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

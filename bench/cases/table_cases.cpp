// The groups that come from the op table: ops, and views for the rows that are cheap.

#include "../harness.h"
#include "tests/ops/table/table.h"

namespace bench {
namespace {

using table::Operands;
using table::Row;

using Call = std::function<Tensor(const table::Arguments&)>;

/// The row's call on contiguous inputs, of which the floating ones are rounded to `dtype`.
Call reference_call(const Row& row, table::DType dtype) {
  return [call = row.call, dtype](table::Arguments all) {
    for (Tensor* x : {&all.a, &all.b, &all.c, &all.d, &all.e}) {
      if (!x->defined()) continue;
      if (x->is_floating_point()) *x = *x + (x->to(dtype) - *x).detach();
      *x = x->contiguous();
    }
    return call(all);
  };
}

StepOfMany forward_step(const Call& call, const Operands& operands) {
  return [call, arguments = operands.arguments()] { return Tensors{call(arguments)}; };
}

/// The forward pass and the backward pass, from a dense seed.
StepOfMany backward_step(const Call& call, Operands operands) {
  const Tensors leaves = operands.require_grad();
  return [=, seed = Tensor()]() mutable {
    const Tensor y = call(operands.arguments());
    if (!y.requires_grad()) throw NotApplicable();
    if (!seed.defined()) {
      // Few rows share a shape of result, but most share its number of elements.
      constexpr size_t seed_position = 9;
      const table::Input flat = {{y.numel()}, {0.5, 1.5}};
      seed = table::values_for(flat, table::dtype_of(y), seed_position).view_as(y);
    }
    Tensors results = table::gradients(y, leaves, seed);
    force(y);
    return results;
  };
}

void add_row(const Row& row, int64_t n) {
  const std::string stem = (row.has(table::cheap) ? "views/" : "ops/") + row.name + '/';
  const Result forward = row.has(table::uninitialised) ? Result::size_only
                         : row.has(table::draws)       ? Result::norm_only
                                                       : Result::exact;
  const Result backward = row.has(table::breaks_ties) ? Result::norm_only : forward;
  const double tolerance = row.has(table::draws) ? 2e-2 : 0;

  for (const auto& dtype : table::dtypes) {
    for (const auto& layout : table::layouts) {
      if (!applies(row, dtype.value, layout.value)) continue;
      const auto add = [&](const std::string& name, const Call& call, table::DType stored) {
        const auto operands = [=, &row] { return Operands(row, n, stored, layout.value); };
        add_case_of_many(
            name + "/forward", [=] { return forward_step(call, operands()); }, forward, tolerance);
        if (!has_backward(row, stored)) return;
        add_case_of_many(
            name + "/backward", [=] { return backward_step(call, operands()); }, backward,
            tolerance);
      };
      const std::string name = stem + dtype.name + '/' + layout.name;
      add(name, row.call, dtype.value);
      // Never timed: where the two sides differ, it shows which is wrong.
      const table::DType wide = table::is_floating(dtype.value) ? float64 : dtype.value;
      add("reference/" + name, reference_call(row, dtype.value),
          table::has_parts(wide) ? table::complex128 : wide);
    }
  }
}

}  // namespace

void add_table_cases() {
  const int64_t n = sized(1000);
  static const std::vector<Row> rows = table::rows(n);
  for (const Row& row : rows) add_row(row, n);
}

}  // namespace bench

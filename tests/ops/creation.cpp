// Making tensors, and copying them.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;

namespace {

const std::vector<Sample> shapes = {{{}}, {{1}}, {{2, 0}}, {{67}}, {{2, 3, 4}}};
// Short rows are packed, and transposes go block by block.
const std::vector<Sample> large_shapes = {{{1025}}, {{131, 257}}, {{11003, 3}}, {{5, 19, 21, 17}}};

TensorOptions like(const Tensor& x) { return {x.dtype(), x.device()}; }

/// A row for an op that takes only the shape, dtype and device from its input.
void check_made(Tensor (*make)(const Tensor&), double (*element)(const Shape&),
                std::vector<Sample> samples = shapes, const DTypes& dtypes = all_dtypes,
                bool resizable = true) {
  check_row({.op = [=](const Tensors& x) { return make(x[0]); },
             .reference = [=](const Arrays& x) { return generate(x[0].shape, element); },
             .samples = std::move(samples),
             .dtypes = dtypes,
             .ulps = 0,
             .derivatives = 0,
             .resizable = resizable});
}

double zero(const Shape&) { return 0; }
double one(const Shape&) { return 1; }

}  // namespace

#define OF_X(expression) [](const Tensor& x) { return expression; }

OP_ROWS("zeros, ones and full") {
  check_made(OF_X(zeros(x.shape(), like(x))), zero);
  check_made(OF_X(ones(x.shape(), like(x))), one);
  check_made(OF_X(full(x.shape(), true, like(x))), one);
  check_made(OF_X(zeros_like(x)), zero);
  check_made(OF_X(ones_like(x)), one);
  check_made(
      OF_X(full_like(x, 7)), [](const Shape&) { return 7.0; }, shapes, numeric_dtypes);
  check_made(OF_X(empty_like(x).zero_()), zero);
}

OP_ROWS("eye") {
  check_made(OF_X(eye(x.size(0), x.size(1), like(x))),
             [](const Shape& i) { return i[0] == i[1] ? 1.0 : 0.0; },
             {{{3, 3}}, {{2, 5}}, {{5, 2}}, {{0, 2}}});
}

OP_ROWS("arange and linspace") {
  const auto odd = [](const Shape& i) { return static_cast<double>(2 * i[0] + 1); };
  const std::vector<Sample> lengths = {{{0}}, {{1}}, {{2}}, {{61}}};
  check_made(OF_X(arange(1, 2 * x.numel() + 1, 2, like(x))), odd, lengths, numeric_dtypes, false);
  check_made(OF_X(linspace(1, 2 * x.numel() - 1, x.numel(), like(x))), odd, {{{1}}, {{2}}, {{61}}},
             numeric_dtypes, false);
  check_made(OF_X(arange(1.0, 2 * x.numel(), 2, like(x))), odd, {{{33001}}}, {int32, float32});
}

OP_ROWS("clone and contiguous") {
  const auto unchanged = [](const Arrays& x) { return x[0]; };
  check_row({.op = [](const Tensors& x) { return clone(x[0]); },
             .reference = unchanged,
             .samples = shapes,
             .special_values = true,
             .ulps = 0});
  check_row({.op = [](const Tensors& x) { return contiguous(x[0]); },
             .reference = unchanged,
             .samples = shapes,
             .large = large_shapes,
             .ulps = 0});
}

OP_ROWS("to another dtype") {
  for (const DType target : all_dtypes) {
    CAPTURE(target);
    check_row({.op = [=](const Tensors& x) { return to(x[0], target); },
               .reference = [](const Arrays& x) { return x[0]; },
               .samples = {{{}}, {{3, 23}}},
               .large = {{{5, 211}}},
               .result = [=](DType) { return target; },
               .inputs = {{target == uint8 ? 0.0 : -100.0, 100}},
               .special_values = is_floating_point(target) || target == bool_,
               .ulps = 0,
               .derivatives = 0});
  }
}

OP_ROWS("a copy that permutes axes and converts") {
  const auto draw = [](Sampler& sampler) -> Row {
    const Shape shape = sampler.shape(sampler.integer(2, 5));
    const Dims order = sampler.permutation(shape.size());
    const auto in_order = [=](const Shape& values) {
      Shape moved;
      for (const int64_t axis : order) moved.push_back(values[axis]);
      return moved;
    };
    const std::optional<DType> target = sampler.one_of<std::optional<DType>>(
        {std::nullopt, std::nullopt, float16, bfloat16, float32, float64});
    return {.op =
                [=](const Tensors& x) {
                  const Tensor out =
                      empty(in_order(shape), {target.value_or(x[0].dtype()), x[0].device()});
                  return out.copy_(x[0].permute(order));
                },
            .reference =
                [=](const Arrays& x) {
                  Array result = filled(in_order(shape), 0);
                  for_each_index(shape,
                                 [&](const Shape& i) { result.at(in_order(i)) = x[0].at(i); });
                  return result;
                },
            .samples = {{shape}},
            .result = [=](DType dtype) { return target.value_or(dtype); },
            .ulps = 0,
            .derivatives = target ? 0 : 1,
            .options = format_message("order {}, to {}", order,
                                      target ? to_string(*target) : "its own dtype")};
  };
  check_drawn_rows(draw, 3);
}

OP_ROWS("copy_ and fill_") {
  const auto second = [](const Arrays& x) {
    return map_elements(x, [](const double* v) { return v[1]; });
  };
  check_row({.op = [](const Tensors& x) { return copy_(x[0].clone(), x[1]); },
             .reference = second,
             .samples = {{{}, {}}, {{67}, {67}}, {{2, 3, 4}, {3, 1}}, {{2, 0}, {1}}},
             .large = {{{131, 257}, {131, 257}}, {{11003, 3}, {3}}},
             .ulps = 0,
             .in_place = [](const Tensors& x) { return copy_(x[0], x[1]); }});
  check_row({.op = [](const Tensors& x) { return fill_(x[0].clone(), x[1]); },
             .reference = second,
             .samples = {{{}, {}}, {{67}, {}}, {{2, 3, 4}, {}}},
             .large = {{{131, 257}, {}}},
             .ulps = 0,
             .in_place = [](const Tensors& x) { return fill_(x[0], x[1]); }});
}

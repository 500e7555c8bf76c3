#include <doctest/doctest.h>
#include <spool/spool.h>

#include <algorithm>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

const Shape box = {3, 4, 5};

/// A row for a view of a `box` that has `shape`, and at each index the element `source(index)`.
/// Unless some elements repeat, a second row writes through the view.
void check_view(Tensor (*view)(const Tensor&), const Shape& shape, Shape (*source)(const Shape&),
                bool writable = true) {
  check_row({.op = [=](const Tensors& x) { return view(x[0]); },
             .reference =
                 [&](const Arrays& x) {
                   return generate(shape, [&](const Shape& i) { return x[0].at(source(i)); });
                 },
             .samples = {{box}},
             .dtypes = {bool_, int16, float32, float64},
             .ulps = 0,
             .resizable = false});
  if (!writable) return;
  const auto write = [=](const Tensors& x) {
    view(x[0]).mul_(x[1]);
    return x[0];
  };
  check_row({.op =
                 [=](const Tensors& x) {
                   return write({x[0].clone(), x[1]});
                 },
             .reference =
                 [&](Arrays x) {
                   for_each_index(shape, [&](const Shape& i) { x[0].at(source(i)) *= x[1].at(i); });
                   return x[0];
                 },
             .samples = {{box, shape.empty() ? Shape() : Shape(shape.back())}},
             .dtypes = {int16, float32, float64},
             .ulps = 0,
             .in_place = write,
             .resizable = false});
}

/// A row for an op that gives the same elements in the same order.
void check_reshape(Tensor (*op)(const Tensor&), const Shape& from, const Shape& to) {
  check_row({.op = [=](const Tensors& x) { return op(x[0]); },
             .reference =
                 [&](const Arrays& x) {
                   return Array{to, x[0].values};
                 },
             .samples = {{from}},
             .dtypes = {bool_, int16, float32, float64},
             .ulps = 0,
             .resizable = false});
}

}  // namespace

#define OF_X(expression) [](const Tensor& x) -> Tensor { return expression; }
#define FROM(...) []([[maybe_unused]] const Shape& i) { return Shape{__VA_ARGS__}; }

OP_ROWS("reshape and related views") {
  check_reshape(OF_X(x.reshape({-1, 6})), box, {10, 6});
  check_reshape(OF_X(x.reshape({})), {1, 1}, {});
  check_reshape(OF_X(x.reshape({5, 0})), {0, 3}, {5, 0});
  check_reshape(OF_X(x.view({3, 2, 1, 2, 5})), box, {3, 2, 1, 2, 5});
  check_reshape(OF_X(x.flatten()), box, {60});
  check_reshape(OF_X(x.flatten(0, 1)), box, {12, 5});
  check_reshape(OF_X(x.unflatten(1, {-1, 2})), box, {3, 2, 2, 5});
  check_reshape(OF_X(x.squeeze()), {1, 3, 1, 2}, {3, 2});
  check_reshape(OF_X(x.squeeze({1, -2})), {1, 3, 1, 2}, {1, 3, 2});
  check_reshape(OF_X(x.unsqueeze(-2)), box, {3, 4, 1, 5});
}

OP_ROWS("views that move axes") {
  check_view(OF_X(x.transpose(0, -1)), {5, 4, 3}, FROM(i[2], i[1], i[0]));
  check_view(OF_X(x.mT()), {3, 5, 4}, FROM(i[0], i[2], i[1]));
  check_view(OF_X(x[1].t()), {5, 4}, FROM(1, i[1], i[0]));
  check_view(OF_X(x.permute({1, 2, 0})), {4, 5, 3}, FROM(i[2], i[0], i[1]));
  check_view(OF_X(x.movedim(-1, 0)), {5, 3, 4}, FROM(i[1], i[2], i[0]));
}

OP_ROWS("views of a part") {
  check_view(OF_X(x.narrow(1, 1, 2)), {3, 2, 5}, FROM(i[0], i[1] + 1, i[2]));
  check_view(OF_X(x.narrow(2, 5, 0)), {3, 4, 0}, FROM(0, 0, 0));
  check_view(OF_X(x.select(-1, -2)), {3, 4}, FROM(i[0], i[1], 3));
  check_view(OF_X(x.diagonal(1, 0, 2)), {4, 3}, FROM(i[1], i[0], i[1] + 1));
  check_view(OF_X(x.diagonal(-2, 2, 1)), {3, 3}, FROM(i[0], i[1], i[1] + 2));
  check_view(OF_X(x.unfold(2, 2, 3)), {3, 4, 2, 2}, FROM(i[0], i[1], 3 * i[2] + i[3]));
  check_view(OF_X(x.split(2, 2)[2]), {3, 4, 1}, FROM(i[0], i[1], 4));
  check_view(OF_X(x.split({1, 3}, 1)[1]), {3, 3, 5}, FROM(i[0], i[1] + 1, i[2]));
  check_view(OF_X(x.chunk(2)[0]), {2, 4, 5}, FROM(i[0], i[1], i[2]));
  check_view(OF_X(x.unbind(1)[2]), {3, 5}, FROM(i[0], 2, i[1]));
}

OP_ROWS("views that repeat elements") {
  check_view(OF_X(x.narrow(1, 2, 1).expand({2, -1, 3, 5})), {2, 3, 3, 5}, FROM(i[1], 2, i[3]),
             false);
  check_view(OF_X(x[0][0].broadcast_to({2, 5})), {2, 5}, FROM(0, 0, i[1]), false);
  check_view(OF_X(x.unfold(1, 3, 1)), {3, 2, 5, 3}, FROM(i[0], i[1] + i[3], i[2]), false);
}

OP_ROWS("indexing by integers and slices") {
  check_view(OF_X((x[{-1, 2, 0}])), {}, FROM(2, 2, 0));
  check_view(OF_X(x[Slice(1, 99)]), {2, 4, 5}, FROM(i[0] + 1, i[1], i[2]));
  check_view(OF_X((x[{Slice(), 1, Slice(1, none, 2)}])), {3, 2}, FROM(i[0], 1, 1 + 2 * i[1]));
  check_view(OF_X((x[{ellipsis, Slice(none, none, -2)}])), {3, 4, 3},
             FROM(i[0], i[1], 4 - 2 * i[2]));
  check_view(OF_X((x[{Slice(-1, 0, -1), newaxis, ellipsis, 3}])), {2, 1, 4},
             FROM(2 - i[0], i[2], 3));
}

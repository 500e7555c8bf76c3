// Indexing by [] with integer tensors and masks.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

/// Positions on an axis of size `n`, negative ones too.
Input positions(double n, DType dtype = int64) { return {-n, n - 1, dtype}; }
constexpr Input mask = {.dtype = bool_};

int64_t wrapped(double position, int64_t n) { return (static_cast<int64_t>(position) + n) % n; }

/// The element of a tensor with 3 rows that position `i` of `x[rows]` stands for.
Shape source_of(const Array& rows, Shape i) {
  i[0] = wrapped(rows.values[i[0]], 3);
  return i;
}

Shape selected_shape(const Arrays& x) {
  Shape shape = x[0].shape;
  shape[0] = x[1].numel();
  return shape;
}

/// Completes a row from the form that writes to its first input.
void check_write(Row row, const std::function<void(Tensors&)>& write) {
  row.in_place = [&](Tensors x) {
    write(x);
    return x[0];
  };
  row.op = [&](Tensors x) {
    x[0] = x[0].clone();
    return row.in_place(x);
  };
  check_row(row);
}

}  // namespace

OP_ROWS("x[rows]") {
  for (const DType index_dtype : {int64, int32}) {
    check_row({.op = [](const Tensors& x) { return x[0][x[1]]; },
               .reference =
                   [](const Arrays& x) {
                     return generate(selected_shape(x),
                                     [&](const Shape& i) { return x[0].at(source_of(x[1], i)); });
                   },
               .samples = {{{3}, {7}}, {{3, 2, 4}, {5}}, {{3, 2}, {0}}, {{3, 0}, {2}}},
               .large = {{{3, 37}, {1001}}},
               .inputs = {{}, positions(3, index_dtype)},
               .ulps = 0,
               .resizable = false});
  }
}

OP_ROWS("adjacent index tensors keep their place") {
  check_row({.op =
                 [](const Tensors& x) {
                   return x[0][{Slice(), x[1], x[2]}];
                 },
             .reference =
                 [](const Arrays& x) {
                   return generate({2, 2, 5}, [&](const Shape& i) {
                     return x[0].at({i[0], wrapped(x[1].at(i), 3), wrapped(x[2].at(i), 4)});
                   });
                 },
             .samples = {{{2, 3, 4}, {2, 1}, {5}}},
             .inputs = {{}, positions(3), positions(4)},
             .ulps = 0,
             .resizable = false});
}

OP_ROWS("an index tensor and an integer separated by a slice come first, as in NumPy") {
  check_row({.op =
                 [](const Tensors& x) {
                   return x[0][{1, Slice(), x[1]}];
                 },
             .reference =
                 [](const Arrays& x) {
                   return generate({5, 3}, [&](const Shape& i) {
                     return x[0].at({1, i[1], wrapped(x[1].values[i[0]], 4)});
                   });
                 },
             .samples = {{{2, 3, 4}, {5}}},
             .inputs = {{}, positions(4)},
             .ulps = 0,
             .resizable = false});
}

OP_ROWS("x[mask]") {
  check_row({.op = [](const Tensors& x) { return x[0][x[1]]; },
             .reference =
                 [](const Arrays& x) {
                   Array kept = {x[0].shape};
                   for (int64_t axis = 0; axis < x[1].ndim(); ++axis) kept.shape.erase(0);
                   const int64_t width = filled(kept.shape, 0).numel();
                   for (int64_t i = 0; i < x[0].numel(); ++i) {
                     if (x[1].values[i / width] != 0) kept.values.push_back(x[0].values[i]);
                   }
                   kept.shape.insert(0, kept.numel() / width);
                   return kept;
                 },
             .samples = {{{}, {}}, {{67}, {67}}, {{3, 4}, {3, 4}}, {{2, 3, 4}, {2, 3}}, {{0}, {0}}},
             .large = {{{131, 257}, {131, 257}}},
             .inputs = {{}, mask},
             .ulps = 0});
}

OP_ROWS("x[rows] = values") {
  check_write({.reference =
                   [](Arrays x) {
                     for_each_index(selected_shape(x), [&](const Shape& i) {
                       x[0].at(source_of(x[1], i)) = x[2].at(i);
                     });
                     return x[0];
                   },
               .samples = {{{3}, {2}, {2}}, {{3, 4}, {2}, {4}}, {{3, 2, 2}, {2}, {}}},
               .large = {{{3, 17001}, {2}, {2, 17001}}},
               .inputs = {{}, positions(3)},
               .prepare =
                   [](Arrays& x) {
                     x[1].values = {-1, 0};
                   },
               .ulps = 0,
               .resizable = false},
              [](Tensors& x) { x[0][x[1]] = x[2]; });
}

OP_ROWS("index_put_ that accumulates") {
  check_write({.reference =
                   [](Arrays x) {
                     for_each_index(selected_shape(x), [&](const Shape& i) {
                       x[0].at(source_of(x[1], i)) += x[2].at(i);
                     });
                     return x[0];
                   },
               .samples = {{{3}, {7}, {7}}, {{3, 4}, {5}, {4}}, {{3, 2}, {0}, {}}},
               .large = {{{3, 7001}, {5}, {5, 7001}}},
               .inputs = {{}, positions(3)},
               .magnitude = 10,
               .resizable = false},
              [](Tensors& x) { x[0].index_put_({x[1]}, x[2], true); });
}

OP_ROWS("x[mask] = value and x[mask] *= value") {
  for (const bool multiply : {false, true}) {
    check_write({.reference =
                     [=](const Arrays& x) {
                       return map_elements(x, [=](const double* v) {
                         return v[1] == 0 ? v[0] : v[2] * (multiply ? v[0] : 1);
                       });
                     },
                 .samples = {{{67}, {67}, {}}, {{3, 4}, {3, 4}, {1}}, {{0}, {0}, {}}},
                 .large = {{{131, 257}, {131, 257}, {}}},
                 .inputs = {{}, mask},
                 .ulps = 0},
                [=](Tensors& x) {
                  if (multiply) {
                    x[0][x[1]] *= x[2];
                  } else {
                    x[0][x[1]] = x[2];
                  }
                });
  }
}

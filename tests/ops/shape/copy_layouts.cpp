// The Copy kernel against plain loops: every pair of dtypes, and the strides that have a loop of
// their own, at sizes on both sides of each vector width.

#include <doctest/doctest.h>
#include <spool/backends/math/scalar_math.h>
#include <spool/runtime/launch.h>
#include <spool/spool.h>
#include <spool/tensor/dispatch.h>

#include <cmath>
#include <random>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;

namespace {

struct Strides {
  int64_t down;
  int64_t across;
};

/// A strided matrix over random bytes, which begin with its lowest element and end with its
/// highest.
template <class T>
struct Matrix {
  Matrix(int64_t rows, int64_t columns, Strides strides, std::mt19937_64& random) : steps(strides) {
    const int64_t down = (rows - 1) * steps.down;
    const int64_t across = (columns - 1) * steps.across;
    memory.resize(std::abs(down) + std::abs(across) + 1);
    for (T& each : memory) each = static_cast<T>(random());
    first = -std::min<int64_t>(down, 0) - std::min<int64_t>(across, 0);
    tensor = from_blob(memory.data() + first, {rows, columns}, {steps.down, steps.across});
  }
  int64_t offset(int64_t row, int64_t column) const {
    return first + row * steps.down + column * steps.across;
  }

  Strides steps;
  std::vector<T> memory;
  int64_t first;
  Tensor tensor;
};

template <class To, class From>
void check_copies(int64_t rows, int64_t columns) {
  CAPTURE(rows);
  CAPTURE(columns);
  std::mt19937_64 random(rows + columns);
  const std::vector<Strides> targets = {
      {columns, 1}, {columns + 3, 1}, {columns, -1}, {1, rows}, {2 * columns, 2}};
  std::vector<Strides> sources = targets;
  sources.insert(sources.end(), {{-columns, 1},
                                 {-1, rows},
                                 {1, -rows - 1},
                                 {3 * columns, 3},
                                 {4 * columns, 4},
                                 {1, 0},
                                 {0, 1},
                                 {0, 0}});
  for (const Strides from : sources) {
    const Matrix<From> source(rows, columns, from, random);
    for (const Strides to : targets) {
      const Matrix<To> target(rows, columns, to, random);
      std::vector<To> expected = target.memory;
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          expected[target.offset(i, j)] = static_cast<To>(source.memory[source.offset(i, j)]);
        }
      }
      target.tensor.copy_(source.tensor);
      detail::wait_for(target.tensor);
      INFO("from strides ", from.down, ", ", from.across, " to ", to.down, ", ", to.across);
      CHECK((target.memory == expected));
    }
  }
}

}  // namespace

TEST_CASE("a copy moves the right elements between any strides, and writes nothing else") {
  for (const Shape& size :
       {Shape{1, 7}, Shape{2, 2}, Shape{3, 67}, Shape{4, 65}, Shape{2, 130}, Shape{70, 2},
        Shape{131, 3}, Shape{64, 4}, Shape{300, 5}, Shape{9, 9}, Shape{17, 16}, Shape{19, 33},
        Shape{66, 129}, Shape{9, 2100}, Shape{270, 141}}) {
    check_copies<uint8_t, uint8_t>(size[0], size[1]);
    check_copies<int16_t, int16_t>(size[0], size[1]);
    check_copies<int32_t, int32_t>(size[0], size[1]);
    check_copies<int64_t, int64_t>(size[0], size[1]);
    check_copies<int16_t, int64_t>(size[0], size[1]);
  }
}

TEST_CASE("each dtype converts to each other as math::convert says, wherever a value stands") {
  std::vector<double> values;
  for (int i = 0; i < 200; ++i) values.push_back((i - 70) * 1.375);
  for (int power = 7; power < 70; ++power) {
    for (const double near : {-1.0, 0.0, 1.5})
      values.push_back(std::ldexp(power % 2 == 0 ? 1 : -1, power) + near);
  }
  values.insert(values.end(),
                {0x1p31, 0x1p63, 1e-7, 1e-40, 1e-300, -0.0, INFINITY, -INFINITY, NAN});
  for (const DType from : all_dtypes) {
    for (const DType to : all_dtypes) {
      for (const int64_t count : {int64_t{5}, int64_t{41}, std::ssize(values)}) {
        INFO(from, " to ", to, ", ", count, " elements");
        const Tensor source = empty({count}, {from, Device::cpu()});
        const Tensor expected = empty({count}, {to, Device::cpu()});
        detail::dispatch(from, [&]<class From>() {
          From* given = source.data_ptr<From>();
          for (int64_t i = 0; i < count; ++i)
            given[i] = detail::math::convert<From>(values.end()[i - count]);
          detail::dispatch(to, [&]<class To>() {
            To* wanted = expected.data_ptr<To>();
            for (int64_t i = 0; i < count; ++i) wanted[i] = detail::math::convert<To>(given[i]);
          });
        });
        const Tensor got = source.to(test_device()).to(to).to(Device::cpu());
        CHECK(((got == expected) | (isnan(got) & isnan(expected))).all().item<bool>());
      }
    }
  }
}

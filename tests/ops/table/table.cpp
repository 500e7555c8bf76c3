#include "tests/ops/table/table.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace table {
namespace {

using namespace EITHER(spool, at);

// Of several results, a row keeps one.
Tensor result_of(Tensor x) { return x; }
Tensor result_of(const Tensors& pieces) { return pieces.back(); }
Tensor result_of(bool answer) { return lib::full({}, answer); }
#ifdef BENCH_LIBTORCH
template <class... Rest>
Tensor result_of(const std::tuple<Tensor, Rest...>& results) {
  return std::get<0>(results);
}
using at::indexing::Slice;
#else
Tensor result_of(const spool::ValuesAndIndices& results) { return results.values; }
#endif

/// libtorch takes some tensors that it overwrites by a reference that is not const.
Tensor& out(const Tensor& x) { return const_cast<Tensor&>(x); }

Input with(Input input, Range range) { return {input.sizes, range, input.role}; }
Input constant(const Input& input) { return {input.sizes, input.range, Role::constant}; }
Input mask_for(const Input& input) { return {input.sizes, {}, Role::mask}; }
Input copy_of(const Input& input) { return {input.sizes, {}, Role::constant, Fill::like_first}; }
Input shuffled(const Input& input) { return {input.sizes, {}, Role::index, Fill::permutation}; }
Input indices(const Input& input, int64_t limit) {
  return {input.sizes, {0, static_cast<double>(limit - 1)}, Role::index};
}

Row& add_row(std::vector<Row>& all, const char* name, Tensor (*call)(const Arguments&),
             std::initializer_list<Input> inputs) {
  all.push_back({name, call, inputs});
  return all.back();
}

}  // namespace

#define OP(name, call, ...)                                                    \
  add_row(all_rows, name,                                                      \
          [](const Arguments& arguments) {                                     \
            [[maybe_unused]] const auto& [a, b, c, d, e, n, like] = arguments; \
            return result_of(call);                                            \
          },                                                                   \
          {__VA_ARGS__})

std::vector<Row> rows(int64_t n) {
  const bool is_small = n < 100;
  const int64_t side = is_small ? n : n / 16;
  const int64_t channels = is_small ? 2 : 32;
  const int64_t batch = is_small ? 2 : 8;
  const Input vector = {{n}};
  const Input long_vector = {{n * n}};
  const Input matrix = {{n, n}};
  const Input column = {{n, 1}};
  const Input short_rows = {{n * n / 4, 4}};
  const Input cube = {{is_small ? 3 : n / 10, is_small ? 4 : n / 10, is_small ? 2 : 100}};
  const Input signals = {{batch, channels, is_small ? n : 4 * n}};
  const Input images = {{batch, channels, side, side}};

  std::vector<Row> all_rows;
#define UNARY(name, range, ...) OP(#name, name(a), with(matrix, range));
#define BINARY(name, left, right, ...) \
  OP(#name, name(a, b), with(matrix, left), with(matrix, right));
#include "tests/ops/table/complex.inc"
#include "tests/ops/table/creation.inc"
#include "tests/ops/table/decompositions.inc"
#include "tests/ops/table/elementwise.inc"
#include "tests/ops/table/fft.inc"
#include "tests/ops/table/index.inc"
#include "tests/ops/table/layers.inc"
#include "tests/ops/table/linalg.inc"
#include "tests/ops/table/nn.inc"
#include "tests/ops/table/pointwise.inc"
#include "tests/ops/table/reduce.inc"
#include "tests/ops/table/shape.inc"
#include "tests/ops/table/statistics.inc"
#include "tests/ops/table/vision.inc"
  return all_rows;
}

}  // namespace table

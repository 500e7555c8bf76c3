// Chooses how a product of floats runs, by its shape and layout alone, and splits it among threads.

#include <cblas.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/isa.h>
#include <spool/backends/cpu/onednn.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/no_openmp.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/kernels/matmul.h>

#include <algorithm>
#include <limits>
#include <string_view>

namespace spool::detail::cpu {
namespace {

/// A side this short leaves much of a vector empty.
constexpr int64_t short_side = 12;

/// How many pieces each side of the output is cut into.
struct Grid {
  int64_t down;
  int64_t across;
};

/// The grid, of a piece for each thread, that moves the least memory.
template <class T>
Grid grid_for(const Gemm<T>& product, int64_t threads, Grid most) {
  Grid best = {1, 1};
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t down = 1; down <= std::min(threads, most.down); ++down) {
    const int64_t across = std::min(threads / down, most.across);
    const int64_t rows = ceil_div(product.m, down);
    const int64_t columns = ceil_div(product.n, across);
    // b is copied as well as read. The next op will split the output by rows, so what another
    // core has written must move too.
    const int64_t cost = rows * columns / 16 * product.k + (rows + 2 * columns) * product.k +
                         (across > 1 ? rows * columns : 0);
    if (cost <= least) {
      least = cost;
      best = {down, across};
    }
  }
  return best;
}

/// Cuts the output between threads, which changes no sum.
template <class T>
void share_out(const Gemm<T>& product, void (*kernel)(const Gemm<T>&)) {
  const int64_t cost = product_cost(product.m, product.n, product.k);
  const int64_t threads =
      cost < 2 * parallel_grain ? 1 : std::min<int64_t>(available_threads(), cost / parallel_grain);
  if (threads == 1) return kernel(product);
  constexpr int64_t row_step = 4;
  // Where there are many, pieces are whole panels of the widest kernel, and otherwise cache lines.
  constexpr int64_t panel = 256 / sizeof(T);
  const int64_t column_step = product.panels != nullptr          ? packed_columns_unit
                              : product.n >= 4 * threads * panel ? panel
                                                                 : 64 / sizeof(T);
  const Grid steps = {ceil_div(product.m, row_step), ceil_div(product.n, column_step)};
  Grid grid = grid_for(product, threads, steps);
  // Wide pieces cost nothing more to cut finer, which balances the load.
  constexpr int64_t wide = 128;
  if (product.k >= 256) grid.across *= std::clamp<int64_t>(product.n / grid.across / wide, 1, 8);
  parallel_for(grid.down * grid.across, 1, [&](int64_t begin, int64_t end) {
    const auto row = [&](int64_t i) {
      return std::min(steps.down * i / grid.down * row_step, product.m);
    };
    const auto column = [&](int64_t j) {
      return std::min(steps.across * j / grid.across * column_step, product.n);
    };
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t i = piece / grid.across;
      const int64_t j = piece % grid.across;
      kernel(product.rows(row(i), row(i + 1)).columns(column(j), column(j + 1)));
    }
  });
}

template <class T>
int64_t depth_by_rows(const Gemm<T>& product) {
  const bool b_is_scattered = is_scattered<T>(product.b.row_stride);
  if (b_is_scattered && product.m <= few_rows) {
    // b is read in place, a few rows at a time, which the prefetcher can follow.
    return product.m == 1 ? streamed_rows : 32;
  }
  if (b_is_scattered || product.b.column_stride != 1 || is_scattered<T>(product.a.column_stride)) {
    return std::max<int64_t>(32, even_piece(product.k, 2048 / sizeof(T), 16));
  }
  // A panel of b then stays in the first-level cache.
  return 128;
}

template <class T>
void share_out_by_rows(Gemm<T> product) {
  product.depth = depth_by_rows(product);
  share_out(product, multiply_by_rows);
}

/// Inner products with a packed copy of a narrow b.
template <class T>
void multiply_by_packed_dots(Gemm<T> product) {
  const Scratch<T> columns(product.n * product.k);
  for (int64_t j = 0; j < product.n; ++j) {
    for (int64_t p = 0; p < product.k; ++p) columns[j * product.k + p] = *product.b.at(p, j);
  }
  product.b = {columns.data(), 1, product.k};
  share_out(product, multiply_by_dots);
}

/// Makes the transpose of a narrow output, whose rows are long enough to fill vectors.
template <class T>
void multiply_transposed(const Gemm<T>& product) {
  const int64_t m = product.m;
  const Scratch<T> columns(product.n * m);
  const Gemm<T> swapped = {
      product.n, m, product.k, product.b.transposed(), product.a.transposed(), columns.data(), m};
  share_out_by_rows(swapped);
  for (int64_t j = 0; j < product.n; ++j) {
    const T bias = product.bias != nullptr ? product.bias[j] : 0;
    for (int64_t i = 0; i < m; ++i) {
      T& out = product.out[i * product.out_stride + j];
      out = columns[j * m + i] + (product.accumulates ? out : bias);
    }
  }
}

template <class T>
void multiply_here(const Gemm<T>& product) {
  const bool a_packed_along_k = product.a.column_stride == 1;
  const bool b_packed_along_k = product.b.row_stride == 1;
  if (product.k >= 32) {
    const bool is_narrow = product.n <= short_side;
    if (a_packed_along_k && b_packed_along_k && (is_narrow || product.m <= short_side)) {
      return share_out(product, multiply_by_dots);
    }
    if (is_narrow && product.m >= 64) {
      if (!a_packed_along_k) return multiply_transposed(product);
      if (product.k >= 16 * product.n) return multiply_by_packed_dots(product);
    }
  }
  share_out_by_rows(product);
}

/// Into how many parts along k a product is cut, if its output is small. It then has no side worth
/// cutting, and where a is transposed, as for a weight's gradient, each thread keeps to the rows of
/// both operands that it has just made.
int64_t parts_along_k(int64_t m, int64_t n, int64_t k, bool a_is_transposed) {
  const int64_t cost = product_cost(m, n, k);
  if (cost < 2 * parallel_grain || k * (m + n) < 8 * m * n) return 1;
  // Each part starts from 0, which keeps the rounding of a very long sum small.
  constexpr int64_t deepest = 16384;
  if (std::max(m, n) <= 64 && k >= 2048)
    return std::max(std::min<int64_t>(k / 1024, 16), k / deepest);
  return a_is_transposed && k >= 64 && cost <= 32 * parallel_grain ? 2 : 1;
}

template <class T>
void add_rows(T* to, int64_t to_stride, const T* from, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; ++i, to += to_stride, from += columns) {
#pragma omp simd
    for (int64_t j = 0; j < columns; ++j) to[j] += from[j];
  }
}

/// The first part goes to the output, and the others are added to it in pairs.
template <class T>
void multiply_in_parts(const Gemm<T>& product, int64_t parts) {
  const int64_t size = round_up(product.m * product.n, 16);
  const Scratch<T> sums((parts - 1) * size);
  const auto part_at = [&](int64_t number) -> Gemm<T> {
    const int64_t depth = product.k / parts;
    const int64_t p = number * depth;
    Gemm<T> part = product;
    part.k = number + 1 == parts ? product.k - p : depth;
    if (number == 0) return part;
    return {
        part.m, part.n, part.k, part.a.from(0, p), part.b.from(p, 0), &sums[(number - 1) * size],
        part.n};
  };
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) multiply_here(part_at(number));
  });
  for (int64_t gap = 1; gap < parts; gap *= 2) {
    for (int64_t number = 0; number + gap < parts; number += 2 * gap) {
      const Gemm<T> first = part_at(number);
      add_rows(first.out, first.out_stride, part_at(number + gap).out, product.m, product.n);
    }
  }
}

struct BlasOperand {
  template <class T>
  explicit BlasOperand(const Matrix<T>& matrix)
      : transposed(matrix.column_stride != 1),
        leading(transposed ? matrix.column_stride : matrix.row_stride) {}
  bool transposed;
  int64_t leading;
};

/// spool's kernels are tuned for AVX2 and AVX-512, where they beat the libraries, and their tiles
/// fit NEON too. The libraries copy both operands into blocks, which pays only if all sides are
/// long.
template <class T>
bool is_for_library(const Gemm<T>& product) {
  if (std::min({product.m, product.n, product.k}) < 384) return false;
  static const std::string_view set = cpu_instruction_set();
  return !set.starts_with("avx") && set != "neon";
}

bool suits_library(const Gemm<float>& product) { return is_for_library(product); }

bool suits_library(const Gemm<double>& product) {
  if (!is_for_library(product)) return false;
  // On a CPU newer than itself, OpenBLAS 0.3.21 falls back on its slowest kernels.
  static const bool knows_cpu = std::string_view(openblas_get_corename()) != "Prescott";
  const int64_t largest = std::max({product.m, product.n, product.k, BlasOperand(product.a).leading,
                                    BlasOperand(product.b).leading, product.out_stride});
  return knows_cpu && largest <= std::numeric_limits<blasint>::max();
}

void call_library(const Gemm<float>& product, float beta) {
  const BlasOperand a(product.a);
  const BlasOperand b(product.b);
  onednn::sgemm(a.transposed, b.transposed, product.m, product.n, product.k, product.a.data,
                a.leading, product.b.data, b.leading, beta, product.out, product.out_stride);
}

void call_library(const Gemm<double>& product, double beta) {
  const BlasOperand a(product.a);
  const BlasOperand b(product.b);
  const auto narrow = [](int64_t size) { return static_cast<blasint>(size); };
  const NoOpenMP one_thread;
  cblas_dgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, narrow(product.m), narrow(product.n),
              narrow(product.k), 1, product.a.data, narrow(a.leading), product.b.data,
              narrow(b.leading), beta, product.out, narrow(product.out_stride));
}

template <class T>
void multiply_by_library(const Gemm<T>& product) {
  if (product.bias == nullptr) return call_library(product, product.accumulates ? 1 : 0);
  for (int64_t i = 0; i < product.m; ++i) {
    std::copy_n(product.bias, product.n, product.out + i * product.out_stride);
  }
  call_library(product, 1);
}

template <class T>
void choose(const Gemm<T>& product) {
  if (product.n == 1 && product.m > short_side && product.a.row_stride == 1 &&
      product.out_stride == 1 && product.bias == nullptr) {
    // A packed column is also a packed row, whose elements fill vectors.
    return choose<T>({1, product.m, product.k, product.b.transposed(), product.a.transposed(),
                      product.out, product.m, nullptr, product.accumulates});
  }
  const int64_t parts =
      parts_along_k(product.m, product.n, product.k, product.a.column_stride != 1);
  if (parts > 1) {
    multiply_in_parts(product, parts);
  } else if (suits_library(product)) {
    share_out(product, multiply_by_library<T>);
  } else {
    multiply_here(product);
  }
}

}  // namespace

void multiply(const Gemm<float>& product) { choose(product); }
void multiply(const Gemm<double>& product) { choose(product); }

int64_t fused_depth(const Gemm<float>& product) {
  const bool is_tiled =
      std::min(product.m, product.n) > std::max(short_side, few_rows) && product.k > 1 &&
      parts_along_k(product.m, product.n, product.k, product.a.column_stride != 1) == 1 &&
      !suits_library(product);
  return is_tiled ? depth_by_rows(product) : 0;
}

}  // namespace spool::detail::cpu

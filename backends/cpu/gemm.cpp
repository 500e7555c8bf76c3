// Chooses how a product of floats runs, by its shape and layout alone, and shares it out.

#include <cblas.h>
#include <spool/backends/cpu/gemm.h>
#include <spool/backends/cpu/onednn.h>
#include <spool/backends/cpu/parallel.h>
#include <spool/backends/cpu/scratch.h>

#include <algorithm>
#include <limits>
#include <string_view>

namespace spool::detail::cpu {
namespace {

/// A side this short leaves much of a vector empty.
constexpr int64_t short_side = 12;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Cuts the longer side of the output between threads, which changes no sum.
template <class T>
void share_out(const Gemm<T>& product, void (*kernel)(const Gemm<T>&)) {
  const int64_t cost = cost_of(product.m, product.n, product.k);
  if (cost < 2 * parallel_grain) return kernel(product);
  constexpr int64_t row_step = 4;
  constexpr int64_t column_step = 64 / sizeof(T);
  const bool by_columns = product.n >= product.m;
  const int64_t side = by_columns ? product.n : product.m;
  const int64_t step = by_columns ? column_step : row_step;
  const int64_t steps = ceil_div(side, step);
  parallel_for(steps, grain_for(cost / steps), [&](int64_t begin, int64_t end) {
    const int64_t last = std::min(end * step, side);
    kernel(by_columns ? product.columns(begin * step, last) : product.rows(begin * step, last));
  });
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
  share_out(swapped, multiply_by_rows);
  for (int64_t j = 0; j < product.n; ++j) {
    const T bias = product.bias != nullptr ? product.bias[j] : 0;
    for (int64_t i = 0; i < m; ++i)
      product.out[i * product.out_stride + j] = columns[j * m + i] + bias;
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
  share_out(product, multiply_by_rows);
}

/// A small output of long sums has no side to cut, so it is made in parts along k, then added up.
template <class T>
void multiply_in_parts(const Gemm<T>& product, int64_t depth) {
  const int64_t parts = ceil_div(product.k, depth);
  const int64_t size = product.m * product.n;
  const Scratch<T> sums(parts * size);
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t p = part * depth;
      multiply_here<T>({product.m, product.n, std::min(depth, product.k - p), product.a.from(0, p),
                        product.b.from(p, 0), &sums[part * size], product.n});
    }
  });
  for (int64_t i = 0; i < product.m; ++i) {
    for (int64_t j = 0; j < product.n; ++j) {
      double total = product.bias != nullptr ? product.bias[j] : 0;
      for (int64_t part = 0; part < parts; ++part) total += sums[part * size + i * product.n + j];
      product.out[i * product.out_stride + j] = static_cast<T>(total);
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

/// The libraries copy both operands into blocks, which pays only if every side is long.
template <class T>
bool is_large(const Gemm<T>& product) {
  return std::min({product.m, product.n, product.k}) >= 384;
}

bool suits_library(const Gemm<float>& product) {
  // Where b's rows are packed oneDNN makes no copy, and wins as soon as its call is paid for.
  constexpr int64_t least_cost = 2 * parallel_grain;
  const bool is_wide = product.m > 1 && product.n > short_side && product.b.column_stride == 1;
  return is_large(product) || (is_wide && cost_of(product.m, product.n, product.k) >= least_cost);
}

bool suits_library(const Gemm<double>& product) {
  if (!is_large(product)) return false;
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
  share_thread_count();
  cblas_dgemm(CblasRowMajor, a.transposed ? CblasTrans : CblasNoTrans,
              b.transposed ? CblasTrans : CblasNoTrans, narrow(product.m), narrow(product.n),
              narrow(product.k), 1, product.a.data, narrow(a.leading), product.b.data,
              narrow(b.leading), beta, product.out, narrow(product.out_stride));
}

template <class T>
void multiply_by_library(const Gemm<T>& product) {
  if (product.bias == nullptr) return call_library(product, 0);
  parallel_for(product.m, grain_for(product.n), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::copy_n(product.bias, product.n, product.out + i * product.out_stride);
    }
  });
  call_library(product, 1);
}

template <class T>
void choose(const Gemm<T>& product) {
  constexpr int64_t part_depth = 16384;
  if (product.k >= 2 * part_depth && std::max(product.m, product.n) <= 64) {
    multiply_in_parts(product, part_depth);
  } else if (suits_library(product)) {
    multiply_by_library(product);
  } else {
    multiply_here(product);
  }
}

}  // namespace

void multiply(const Gemm<float>& product) { choose(product); }
void multiply(const Gemm<double>& product) { choose(product); }

}  // namespace spool::detail::cpu

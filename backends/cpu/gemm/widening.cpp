// Half and integer products. Each tile of the output is summed in a wide buffer and narrowed once.
// The larger operand of a thin product is read in place, since that is all the time it takes.

#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/gemm/widening.h>
#include <spool/backends/cpu/gemm/widening_kernels.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace spool::detail::cpu {
namespace {

/// A batch of matrices of any dtype.
struct Matrices : Block {
  int64_t batch_stride;

  Block from(int64_t index, int64_t row, int64_t column) const {
    const int64_t offset = index * batch_stride + row * row_stride + column * column_stride;
    return {data + offset * element_size(dtype), dtype, row_stride, column_stride};
  }
  void transpose() { std::swap(row_stride, column_stride); }
};

Matrices matrices_of(const View& view, const kernel::MatrixLayout& layout) {
  return {{view.data, view.dtype, layout.row_stride(), layout.column_stride()},
          layout.batch_stride};
}

template <class Half>
void multiply_packing(const WideningGemm& tile, const Block& a, const Block& b) {
  multiply_by_rows(Gemm<float, Half>{
      .m = tile.m,
      .n = tile.n,
      .k = tile.k,
      .a = {reinterpret_cast<const float*>(a.data), a.row_stride, a.column_stride},
      .b = {reinterpret_cast<const Half*>(b.data), b.row_stride, b.column_stride},
      .out = static_cast<float*>(tile.sums),
      .out_stride = tile.sums_stride,
      .accumulates = true,
      .depth = tile.k});
}

class WideningProduct {
 public:
  WideningProduct(const kernel::Matmul& kernel, const Operands& operands)
      : batch_(kernel.batch),
        m_(kernel.m),
        n_(kernel.n),
        k_(kernel.k),
        a_(matrices_of(operands.in(0), kernel.a)),
        b_(matrices_of(operands.in(1), kernel.b)),
        out_(matrices_of(operands.out(), {false, n_, m_ * n_})),
        bias_{{nullptr, out_.dtype, 0, 1}, 0},
        kernels_(widening_kernels(b_.dtype)),
        sum_size_(element_size(kernels_.sum_dtype)) {
    if (operands.has_in(2)) bias_ = {{operands.in(2).data, operands.in(2).dtype, 0, 1}, 0};
    if (n_ < m_ && n_ <= few_rows && a_.dtype == b_.dtype) {
      std::swap(m_, n_);
      std::swap(a_, b_);
      for (Matrices* each : {&a_, &b_, &out_, &bias_}) each->transpose();
    }
    choose_method();
    choose_tiles();
  }

  void run() const { parts_ == 1 ? run_by_tiles() : run_by_parts(); }

 private:
  enum class Method : uint8_t { inner_product, dots, rows, packed_halves, packed_integers };

  struct Tile {
    int64_t index, row, column, rows, columns;
  };

  /// The method and the depths fix the order of each sum, so the thread count has no say in them.
  void choose_method() {
    if (m_ == 1 && n_ == 1 && a_.column_stride == 1 && b_.row_stride == 1 && a_.dtype == b_.dtype) {
      method_ = Method::inner_product;
    } else if (m_ <= few_rows && b_.row_stride == 1 && k_ >= 32) {
      method_ = Method::dots;
    } else if (m_ <= few_rows && b_.column_stride == 1 && n_ >= 16) {
      method_ = Method::rows;
    } else {
      method_ = is_half(b_.dtype) ? Method::packed_halves : Method::packed_integers;
    }
    depth_ = even_piece(k_, packs() ? 256 : 8192, 32);
    // A small output has no side worth cutting. Short parts also keep the rounding small.
    if (batch_ * m_ * n_ <= 1024) {
      parts_ = std::clamp<int64_t>(k_ / 8192, 1, 64);
    } else if (batch_ == 1 && method_ == Method::rows) {
      // Threads then read long runs of memory, not a short piece of each row.
      parts_ = std::clamp<int64_t>(k_ / 1024, 1, 8);
    }
  }

  bool packs() const {
    return method_ == Method::packed_halves || method_ == Method::packed_integers;
  }

  void choose_tiles() {
    // The sums, and a block of each operand, fit the second-level cache.
    rows_ = even_piece(m_, 192, few_rows);
    columns_ = even_piece(n_, (packs() ? 1536 : 16384) / sum_size_, column_unit);
    if (batch_ * product_cost(m_, n_, k_) >= 2 * parallel_grain) {
      // Inner products cost nothing more to cut finer, which balances the load.
      const int64_t wanted = int64_t{available_threads()} * (method_ == Method::dots ? 8 : 1);
      while (tile_count() * parts_ < wanted && (rows_ > 2 * few_rows || columns_ > column_unit)) {
        if (columns_ > std::max(rows_, column_unit)) {
          columns_ = round_up(ceil_div(columns_, 2), column_unit);
        } else {
          rows_ = round_up(ceil_div(rows_, 2), few_rows);
        }
      }
    }
    // Packed integers need whole vectors.
    sums_stride_ =
        method_ == Method::packed_integers || columns_ >= 1024 ? padded(columns_) : columns_;
  }

  int64_t tile_count() const { return batch_ * ceil_div(m_, rows_) * ceil_div(n_, columns_); }

  Tile tile_at(int64_t number) const {
    if (rows_ == m_ && columns_ == n_) return {number, 0, 0, m_, n_};
    const int64_t down = ceil_div(m_, rows_);
    const int64_t across = ceil_div(n_, columns_);
    const int64_t row = number / across % down * rows_;
    const int64_t column = number % across * columns_;
    return {number / across / down, row, column, std::min(rows_, m_ - row),
            std::min(columns_, n_ - column)};
  }

  Block wide(std::byte* data, int64_t stride) const {
    return {data, kernels_.sum_dtype, stride, 1};
  }
  int64_t sums_bytes() const { return round_up(rows_ * sums_stride_ * sum_size_, cache_line); }
  /// The extra cache line keeps rows from competing for one set of the cache.
  int64_t padded(int64_t length) const {
    return round_up(length, cache_line / sum_size_) + cache_line / sum_size_;
  }
  int64_t a_bytes() const {
    return std::max(rows_ * padded(depth_), depth_ * padded(rows_) * packs()) * sum_size_;
  }
  int64_t b_bytes() const {
    return method_ == Method::packed_integers ? depth_ * sums_stride_ * sum_size_ : 0;
  }

  /// Room for a block of each operand, and then `extra` bytes.
  Scratch<std::byte> new_blocks(int64_t extra) const {
    Scratch<std::byte> blocks(a_bytes() + b_bytes() + extra);
    std::memset(blocks.data() + a_bytes(), 0, b_bytes());
    return blocks;
  }

  /// Sets `sums` to the tile's terms [begin, end), and the bias with the first of them.
  void sum_terms(const Tile& tile, int64_t begin, int64_t end, std::byte* blocks,
                 std::byte* sums) const {
    const bool has_bias = bias_.data != nullptr && begin == 0;
    if (!has_bias || method_ == Method::packed_integers) {
      std::memset(sums, 0, tile.rows * sums_stride_ * sum_size_);
    }
    if (has_bias) {
      convert_block(wide(sums, sums_stride_), bias_.from(0, tile.row, tile.column), tile.rows,
                    tile.columns);
    }
    for (int64_t p = begin; p < end; p += depth_) {
      const Block a = a_.from(tile.index, tile.row, p);
      const Block b = b_.from(tile.index, p, tile.column);
      add_block({tile.rows, tile.columns, std::min(depth_, end - p), a.data, a.row_stride, b.data,
                 b.row_stride, sums, sums_stride_},
                a, b, blocks);
    }
  }

  void add_block(WideningGemm product, const Block& a, const Block& b, std::byte* blocks) const {
    if (method_ == Method::inner_product) return kernels_.inner_product(product);
    Block wide_a = wide(blocks, padded(product.k));
    if (method_ == Method::packed_halves && a.column_stride != 1) {
      // The float kernel takes either layout, so a stays transposed.
      wide_a = {blocks, float32, 1, padded(product.m)};
      convert_block(wide(blocks, wide_a.column_stride), {a.data, a.dtype, a.column_stride, 1},
                    product.k, product.m);
    } else {
      convert_block(wide_a, a, product.m, product.k);
    }
    product.a = wide_a.data;
    product.a_stride = wide_a.row_stride;
    if (method_ == Method::rows) return kernels_.by_rows(product);
    if (method_ == Method::dots) {
      product.b_stride = b.column_stride;
      return kernels_.by_dots(product);
    }
    if (b.dtype == float16) return multiply_packing<Float16>(product, wide_a, b);
    if (b.dtype == bfloat16) return multiply_packing<BFloat16>(product, wide_a, b);
    const Block wide_b = wide(blocks + a_bytes(), sums_stride_);
    convert_block(wide_b, b, product.k, product.n);
    product.b = wide_b.data;
    product.b_stride = sums_stride_;
    product.n = round_up(product.n, cache_line / sum_size_);
    widening_kernels(kernels_.sum_dtype).by_rows(product);
  }

  void store(const Tile& tile, std::byte* sums) const {
    convert_block(out_.from(tile.index, tile.row, tile.column), wide(sums, sums_stride_), tile.rows,
                  tile.columns);
  }

  void run_by_tiles() const {
    // The 128 is each tile's overhead.
    const int64_t grain = grain_for(128 + product_cost(rows_, columns_, k_));
    parallel_for(tile_count(), grain, [&](int64_t begin, int64_t end) {
      const Scratch<std::byte> blocks = new_blocks(sums_bytes());
      std::byte* sums = blocks.data() + a_bytes() + b_bytes();
      for (int64_t number = begin; number < end; ++number) {
        const Tile tile = tile_at(number);
        sum_terms(tile, 0, k_, blocks.data(), sums);
        store(tile, sums);
      }
    });
  }

  void run_by_parts() const {
    const Scratch<std::byte> sums(tile_count() * parts_ * sums_bytes());
    const auto start = [&](int64_t part) {
      return part == parts_ ? k_ : k_ / parts_ / 64 * 64 * part;
    };
    const int64_t grain = grain_for(product_cost(rows_, columns_, k_ / parts_));
    parallel_for(tile_count() * parts_, grain, [&](int64_t begin, int64_t end) {
      const Scratch<std::byte> blocks = new_blocks(0);
      for (int64_t number = begin; number < end; ++number) {
        sum_terms(tile_at(number / parts_), start(number % parts_), start(number % parts_ + 1),
                  blocks.data(), &sums[number * sums_bytes()]);
      }
    });
    parallel_for(tile_count(), grain_for(parts_ * rows_ * columns_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t number = begin; number < end; ++number) {
                     const Tile tile = tile_at(number);
                     std::byte* first = &sums[number * parts_ * sums_bytes()];
                     const auto add_as = [&]<class Sum>() { add_parts<Sum>(tile, first); };
                     is_half(b_.dtype) ? add_parts<float>(tile, first)
                                       : dispatch_size(kernels_.sum_dtype, add_as);
                     store(tile, first);
                   }
                 });
  }

  template <class Sum>
  void add_parts(const Tile& tile, std::byte* first) const {
    for (int64_t i = 0; i < tile.rows; ++i) {
      Sum* total = reinterpret_cast<Sum*>(first) + i * sums_stride_;
      for (int64_t part = 1; part < parts_; ++part) {
        const Sum* sums = total + part * sums_bytes() / sizeof(Sum);
#pragma omp simd
        for (int64_t j = 0; j < tile.columns; ++j) total[j] += sums[j];
      }
    }
  }

  static constexpr int64_t column_unit = 64;

  int64_t batch_, m_, n_, k_;
  Matrices a_, b_, out_, bias_;
  WideningKernels kernels_;
  int64_t sum_size_;
  Method method_ = Method::rows;
  /// A tile's sides, and how many of its terms are summed at a time.
  int64_t rows_ = 0, columns_ = 0, depth_ = 0;
  int64_t sums_stride_ = 0;
  /// How many pieces k is cut into.
  int64_t parts_ = 1;
};

}  // namespace

void multiply_widening(const kernel::Matmul& kernel, const Operands& operands) {
  WideningProduct(kernel, operands).run();
}

}  // namespace spool::detail::cpu

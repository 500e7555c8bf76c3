// Large bfloat16 products through oneDNN. They are cut into pieces by their shape alone, and each
// piece runs on one thread, so the result is the same at any thread count.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/elementwise/tiles.h>
#include <spool/backends/cpu/gemm/gemm.h>
#include <spool/backends/cpu/gemm/widening.h>
#include <spool/backends/cpu/isa.h>
#include <spool/backends/cpu/onednn.h>
#include <spool/backends/cpu/scratch.h>
#include <spool/backends/cpu/threads/parallel.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_map>

namespace spool::detail::cpu {
namespace {

using kernel::MatrixLayout;

/// The matrices of one piece of an operand.
struct Operand {
  int64_t count, rows, columns, row_stride, column_stride;
  dnnl::memory::data_type type = dnnl::memory::data_type::bf16;

  auto key() const { return std::tie(count, rows, columns, row_stride, column_stride, type); }
  bool operator<(const Operand& other) const { return key() < other.key(); }

  dnnl::memory::desc describe() const {
    const int64_t extent = std::max(rows * row_stride, columns * column_stride);
    return {{count, rows, columns}, type, dnnl::memory::dims{extent, row_stride, column_stride}};
  }
};

/// Those of a, b, the bias and the output. A bias that is absent has a count of 0.
using PieceShape = std::array<Operand, 4>;

struct Primitive {
  dnnl::matmul matmul;
  std::array<dnnl::memory::desc, 4> operands;
  dnnl::memory::desc scratchpad;
};

/// Empty if oneDNN has only its reference code for this shape.
std::optional<Primitive> make_primitive(const PieceShape& shape) {
  const NoOpenMP one_thread;
  std::array<dnnl::memory::desc, 4> operands;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i].count > 0) operands[i] = shape[i].describe();
  }
  const auto plan =
      onednn::plan<dnnl::matmul>(std::tuple(operands[0], operands[1], operands[2], operands[3]));
  if (std::string_view(plan.impl_info_str()).starts_with("ref")) return std::nullopt;
  return Primitive{dnnl::matmul(plan), operands, plan.scratchpad_desc()};
}

/// Finding a primitive in oneDNN's own cache takes as long as a small piece does.
std::optional<Primitive> primitive_for(const PieceShape& shape) {
  constexpr size_t capacity = 256;
  static auto& mutex = *new std::mutex;
  static auto& cache = *new std::map<PieceShape, std::optional<Primitive>>;
  const std::scoped_lock lock(mutex);
  if (const auto found = cache.find(shape); found != cache.end()) return found->second;
  if (cache.size() == capacity) cache.clear();
  return cache.emplace(shape, make_primitive(shape)).first->second;
}

void execute(const Primitive& primitive, const std::array<void*, 4>& data) {
  const NoOpenMP one_thread;
  const dnnl::engine& engine = onednn::engine();
  const Scratch<std::byte> scratchpad(static_cast<int64_t>(primitive.scratchpad.get_size()));
  const auto memory = [&](size_t i) {
    return dnnl::memory(primitive.operands[i], engine, data[i]);
  };
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, memory(0)},
      {DNNL_ARG_WEIGHTS, memory(1)},
      {DNNL_ARG_DST, memory(3)},
      {DNNL_ARG_SCRATCHPAD, dnnl::memory(primitive.scratchpad, engine, scratchpad.data())}};
  if (data[2] != nullptr) arguments.emplace(DNNL_ARG_BIAS, memory(2));
  primitive.matmul.execute(dnnl::stream(engine), arguments);
}

/// A length in pieces of `step`, of which the last may be shorter.
struct Cut {
  int64_t length, step;

  int64_t count() const { return ceil_div(length, step); }
  bool is_short(int64_t piece) const { return (piece + 1) * step > length; }
  int64_t size(bool is_short) const {
    return is_short && length % step != 0 ? length % step : step;
  }
};

bool is_packed(const MatrixLayout& layout, int64_t rows, int64_t columns) {
  return layout.leading == (layout.transposed ? rows : columns) &&
         (layout.batch_stride == 0 || layout.batch_stride == rows * columns);
}

Operand piece_of(const MatrixLayout& layout, int64_t count, int64_t rows, int64_t columns) {
  return {layout.batch_stride == 0 ? 1 : count, rows, columns, layout.row_stride(),
          layout.column_stride()};
}

BFloat16* at(const View& view, const MatrixLayout& layout, int64_t index, int64_t row,
             int64_t column) {
  return view.as<BFloat16>() + index * layout.batch_stride + row * layout.row_stride() +
         column * layout.column_stride();
}

/// Gives the pieces of a. The fastest kernel of oneDNN 2.6 takes only operands without gaps, and no
/// transposed a, so that is copied if the others have none.
class PiecesOfA {
 public:
  PiecesOfA(const MatrixLayout& layout, bool others_are_packed)
      : layout_(layout), copies_(layout.transposed && others_are_packed) {}

  Operand shape(int64_t count, int64_t rows, int64_t columns) const {
    return piece_of(copies_ ? MatrixLayout{false, columns, layout_.batch_stride} : layout_, count,
                    rows, columns);
  }

  /// Runs the primitive on the piece that starts at `data[0]`.
  void multiply(const Primitive& primitive, const Operand& piece, std::array<void*, 4> data) const {
    if (!copies_) return execute(primitive, data);
    const Scratch<BFloat16> copy(piece.count * piece.rows * piece.columns);
    // The lines of so many columns stay in the cache until all their rows are read.
    constexpr int64_t band = 64;
    for (int64_t i = 0; i < piece.count; ++i) {
      for (int64_t j = 0; j < piece.columns; j += band) {
        BFloat16* to = &copy[i * piece.rows * piece.columns + j];
        BFloat16* from =
            static_cast<BFloat16*>(data[0]) + i * layout_.batch_stride + j * layout_.leading;
        convert_block({reinterpret_cast<std::byte*>(to), bfloat16, piece.columns, 1},
                      {reinterpret_cast<std::byte*>(from), bfloat16, 1, layout_.leading},
                      piece.rows, std::min(band, piece.columns - j));
      }
    }
    data[0] = copy.data();
    execute(primitive, data);
  }

 private:
  MatrixLayout layout_;
  bool copies_;
};

/// The instructions take pairs of terms. For an odd k, oneDNN multiplies the last column of a by a
/// padding of 0 as well, which turns an infinity into NaN.
bool has_unpaired_infinity(const kernel::Matmul& kernel, const View& a) {
  if (kernel.k % 2 == 0) return false;
  for (int64_t index = 0; index < kernel.batch; ++index) {
    for (int64_t row = 0; row < kernel.m; ++row) {
      if (std::isinf(float{*at(a, kernel.a, index, row, kernel.k - 1)})) return true;
    }
  }
  return false;
}

/// A piece should have this many multiplications, to be worth its call.
constexpr int64_t least_work = 1 << 22;

/// For one product with a small output and no bias. Its parts along k are added in float32.
bool multiply_in_parts(const kernel::Matmul& kernel, const Operands& operands) {
  const Cut terms = {kernel.k, even_piece(kernel.k, std::max<int64_t>(1024, kernel.k / 16), 32)};
  const PiecesOfA a(kernel.a, !kernel.b.transposed && kernel.b.leading == kernel.n);
  std::optional<Primitive> primitives[2];
  for (const bool is_short : {false, true}) {
    primitives[is_short] =
        primitive_for({a.shape(1, kernel.m, terms.size(is_short)),
                       piece_of(kernel.b, 1, terms.size(is_short), kernel.n), Operand{},
                       Operand{1, kernel.m, kernel.n, kernel.n, 1, dnnl::memory::data_type::f32}});
    if (!primitives[is_short]) return false;
  }
  const int64_t size = kernel.m * kernel.n;
  const Scratch<float> sums(terms.count() * size);
  parallel_for(terms.count(), 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t p = part * terms.step;
      const bool is_short = terms.is_short(part);
      a.multiply(*primitives[is_short], a.shape(1, kernel.m, terms.size(is_short)),
                 {at(operands.in(0), kernel.a, 0, 0, p), at(operands.in(1), kernel.b, 0, p, 0),
                  nullptr, &sums[part * size]});
    }
  });
  float* total = sums.data();
  for (int64_t part = 1; part < terms.count(); ++part) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) total[i] += total[part * size + i];
  }
  converter(bfloat16, float32)(operands.out().data, total, size);
  return true;
}

bool multiply_in_pieces(const kernel::Matmul& kernel, const Operands& operands) {
  const int64_t m = kernel.m;
  const int64_t n = kernel.n;
  const int64_t k = kernel.k;
  const bool has_bias = operands.has_in(2);
  // Small matrices go several to a piece, if they lie end to end or one serves the whole batch.
  const bool is_dense = is_packed(kernel.a, m, k) && is_packed(kernel.b, k, n) &&
                        kernel.a.batch_stride + kernel.b.batch_stride > 0;
  const int64_t together = is_dense ? std::max<int64_t>(least_work / (m * n) / k, 1) : 1;
  if (!is_dense && m * n < least_work / 32 / k) return false;
  const Cut matrices = {kernel.batch, even_piece(kernel.batch, together, 1)};
  const Cut rows = {m, even_piece(m, std::max<int64_t>(256, least_work / n / k), 32)};
  // oneDNN is fastest on whole rows, so they are cut only where b is large.
  const Cut columns = {n, together > 1 || (k * n <= (1 << 17) && m > 256)
                              ? n
                              : even_piece(n, m > 256 ? 512 : 256, 64)};

  const PiecesOfA a(kernel.a, columns.count() == 1 && is_packed(kernel.b, k, n));
  // One for each choice of the cuts whose short piece it is for.
  std::optional<Primitive> primitives[8];
  for (int choice = 0; choice < 8; ++choice) {
    const int64_t count = matrices.size((choice & 4) != 0);
    const int64_t height = rows.size((choice & 2) != 0);
    const int64_t width = columns.size((choice & 1) != 0);
    primitives[choice] = primitive_for(
        {a.shape(count, height, k), piece_of(kernel.b, count, k, width),
         Operand{has_bias ? 1 : 0, 1, width, width, 1}, Operand{count, height, width, n, 1}});
    if (!primitives[choice]) return false;
  }

  parallel_for(
      matrices.count() * rows.count() * columns.count(), 1, [&](int64_t begin, int64_t end) {
        for (int64_t piece = begin; piece < end; ++piece) {
          const int64_t group = piece / columns.count() / rows.count();
          const int64_t i = piece / columns.count() % rows.count();
          const int64_t j = piece % columns.count();
          const int choice =
              4 * matrices.is_short(group) + 2 * rows.is_short(i) + columns.is_short(j);
          const int64_t index = group * matrices.step;
          const int64_t row = i * rows.step;
          const int64_t column = j * columns.step;
          a.multiply(
              *primitives[choice],
              a.shape(matrices.size(matrices.is_short(group)), rows.size(rows.is_short(i)), k),
              {at(operands.in(0), kernel.a, index, row, 0),
               at(operands.in(1), kernel.b, index, 0, column),
               has_bias ? operands.in(2).as<BFloat16>() + column : nullptr,
               at(operands.out(), {false, n, m * n}, index, row, column)});
        }
      });
  return true;
}

}  // namespace

bool multiply_bfloat16_natively(const kernel::Matmul& kernel, const Operands& operands) {
  const int64_t outputs = kernel.batch * kernel.m * kernel.n;
  // A thin product is bound by memory, and each new shape takes a millisecond to compile.
  if (std::min({kernel.m, kernel.n, kernel.k}) <= few_rows || outputs < least_work / kernel.k ||
      !onednn::has_bfloat16_instructions()) {
    return false;
  }
  // Nor do a few queries gain much against long keys or values, whose length changes at each step.
  if (kernel.batch > 1 && kernel.m <= 32 && std::max(kernel.n, kernel.k) >= 256) return false;
  if (has_unpaired_infinity(kernel, operands.in(0))) return false;
  if (kernel.batch == 1 && std::max(kernel.m, kernel.n) <= 256 && kernel.k >= 2048 &&
      !operands.has_in(2)) {
    return multiply_in_parts(kernel, operands);
  }
  // One deep piece would leave the other threads idle.
  return outputs >= kernel.k && multiply_in_pieces(kernel, operands);
}

}  // namespace spool::detail::cpu

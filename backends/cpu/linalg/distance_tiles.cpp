#include <spool/backends/cpu/linalg/distance_tiles.h>
#include <spool/backends/cpu/simd/target.h>

#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/linalg/distance_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using Norm = kernel::Distances::Norm;

template <class T>
struct Loops {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  using Tile = DistanceTile<T>;
  static constexpr int64_t width = lanes<T>;
  static constexpr int vectors = 2;

  /// Takes a partial result that is not negative into another.
  template <Norm norm>
  static HWY_INLINE V combine(V total, V part) {
    if constexpr (norm == Norm::maximum) {
      // As integers, magnitudes keep their order and a NaN is above them all.
      const hn::RebindToSigned<D> di;
      return hn::BitCast(D(), hn::Max(hn::BitCast(di, total), hn::BitCast(di, part)));
    } else {
      return hn::Add(total, part);
    }
  }

  template <Norm norm>
  static HWY_NOINLINE void add_features_of(const Tile tile, bool is_first, bool is_last) {
    const D d;
    constexpr int height = Tile::row_unit;
    for (int64_t j = 0; j < tile.columns; j += vectors * width) {
      for (int64_t i = 0; i < tile.rows; i += height) {
        V sums[height][vectors];
        SPOOL_UNROLL for (int r = 0; r < height; ++r) {
          SPOOL_UNROLL for (int v = 0; v < vectors; ++v) sums[r][v] = hn::Zero(d);
        }
        for (int64_t p = 0; p < tile.depth; ++p) {
          const T* b = tile.b + p * tile.columns + j;
          SPOOL_UNROLL for (int r = 0; r < height; ++r) {
            const V a = hn::Set(d, tile.a[(i + r) * tile.depth + p]);
            SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
              const V difference = hn::Sub(hn::Load(d, b + v * width), a);
              sums[r][v] = norm == Norm::euclidean ? hn::MulAdd(difference, difference, sums[r][v])
                                                   : combine<norm>(sums[r][v], hn::Abs(difference));
            }
          }
        }
        SPOOL_UNROLL for (int r = 0; r < height; ++r) {
          SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
            T* out = tile.distances + (i + r) * tile.columns + j + v * width;
            const V total = is_first ? sums[r][v] : combine<norm>(hn::Load(d, out), sums[r][v]);
            hn::Store(norm == Norm::euclidean && is_last ? hn::Sqrt(total) : total, d, out);
          }
        }
      }
    }
  }

  static void add_features(const Tile& tile, bool is_first, bool is_last) {
    if (tile.norm == Norm::euclidean)
      return add_features_of<Norm::euclidean>(tile, is_first, is_last);
    if (tile.norm == Norm::manhattan)
      return add_features_of<Norm::manhattan>(tile, is_first, is_last);
    add_features_of<Norm::maximum>(tile, is_first, is_last);
  }

  static void divide_weights(const Tile& tile) {
    const D d;
    for (int64_t i = 0; i < tile.rows * tile.columns; i += width) {
      const V distance = hn::Load(d, tile.distances + i);
      const V quotient = hn::Div(hn::Load(d, tile.weights + i), distance);
      hn::Store(hn::IfThenZeroElse(hn::Eq(distance, hn::Zero(d)), quotient), d, tile.weights + i);
    }
  }

  /// 0 for 0 and for NaN.
  static HWY_INLINE V sign(V x) {
    return hn::IfThenElseZero(hn::Gt(hn::Abs(x), hn::Zero(D())),
                              hn::CopySignToAbs(hn::Set(D(), T{1}), x));
  }

  template <Norm norm>
  static HWY_NOINLINE void sum_gradient_of(const Tile tile) {
    const D d;
    constexpr int height = SPOOL_HAS_32_REGISTERS ? Tile::row_unit : 2;
    for (int64_t j = 0; j < tile.columns; j += vectors * width) {
      for (int64_t p = 0; p < tile.depth; p += height) {
        V b[height][vectors];
        V sums[height][vectors];
        SPOOL_UNROLL for (int r = 0; r < height; ++r) {
          SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
            b[r][v] = hn::Load(d, tile.b + (p + r) * tile.columns + j + v * width);
            sums[r][v] = hn::Zero(d);
          }
        }
        for (int64_t i = 0; i < tile.rows; ++i) {
          const T* weights = tile.weights + i * tile.columns + j;
          SPOOL_UNROLL for (int r = 0; r < height; ++r) {
            const V a = hn::Set(d, tile.a[i * tile.depth + p + r]);
            SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
              const V difference = hn::Sub(b[r][v], a);
              sums[r][v] = hn::MulAdd(norm == Norm::euclidean ? difference : sign(difference),
                                      hn::Load(d, weights + v * width), sums[r][v]);
            }
          }
        }
        SPOOL_UNROLL for (int r = 0; r < height; ++r) {
          SPOOL_UNROLL for (int v = 0; v < vectors; ++v) {
            hn::Store(sums[r][v], d, tile.gradient + (p + r) * tile.columns + j + v * width);
          }
        }
      }
    }
  }

  static void sum_gradient(const Tile& tile) {
    tile.norm == Norm::euclidean ? sum_gradient_of<Norm::euclidean>(tile)
                                 : sum_gradient_of<Norm::manhattan>(tile);
  }

  /// Values of at least 2^-39 differ by at least 2^-62, whose square is still a normal float.
  static bool has_extremes(const T* values, int64_t count) {
    const D d;
    auto found = hn::FirstN(d, 0);
    for_each_vector<T>(0, count, [&](int64_t i, auto part) HWY_ATTR {
      const V size = hn::Abs(part.load(values + i));
      const auto is_tiny = hn::And(hn::Gt(size, hn::Zero(d)), hn::Lt(size, hn::Set(d, T{0x1p-39})));
      found = hn::Or(found, hn::Or(is_tiny, hn::Gt(size, hn::Set(d, T{0x1p48}))));
    });
    return !hn::AllFalse(d, found);
  }

  static DistanceLoops<T> all() {
    return {add_features, divide_weights, sum_gradient, has_extremes};
  }
};

}  // namespace

void float_loops(DistanceLoops<float>& loops) { loops = Loops<float>::all(); }
void double_loops(DistanceLoops<double>& loops) { loops = Loops<double>::all(); }

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {

HWY_EXPORT(float_loops);
HWY_EXPORT(double_loops);

void find_loops(DistanceLoops<float>& loops) { HWY_DYNAMIC_DISPATCH(float_loops)(loops); }
void find_loops(DistanceLoops<double>& loops) { HWY_DYNAMIC_DISPATCH(double_loops)(loops); }

}  // namespace spool::detail::cpu
#endif

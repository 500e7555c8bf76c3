#include <spool/backends/cpu/convolution/panels.h>
#include <spool/backends/cpu/simd/prefetch.h>
#include <spool/backends/cpu/threads/parallel.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/convolution/panels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <spool/backends/cpu/gemm/rectify-inl.h>
#include <spool/backends/cpu/simd/square-inl.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
constexpr int64_t vector = lanes<float>;
/// On NEON the element of each row has a register too, so 6 rows of 4 vectors would take 34.
constexpr int most_vectors = HWY_TARGET == HWY_AVX3   ? 4
                             : HWY_ARCH_ARM_A64       ? 3
                             : HWY_TARGET == HWY_AVX2 ? 2
                                                      : 1;

/// If only `height` - 1 rows are left, the last is computed twice.
template <int height, int width>
HWY_NOINLINE void multiply_tile(const PanelProduct& p, int64_t row, int64_t ahead) {
  const D d;
  const int64_t last = std::min<int64_t>(height, p.rows - row) - 1;
  hn::Vec<D> sums[height][width];
  SPOOL_UNROLL for (int i = 0; i < height; ++i) {
    const float* out = p.out[row + (i + 1 < height ? i : last)] + p.out_offset;
    SPOOL_UNROLL for (int j = 0; j < width; ++j) {
      sums[i][j] = hn::Zero(d);
      prefetch(out, j * vector * int64_t{sizeof(float)});
    }
  }
  const float* b = p.b;
  const int64_t b_stride = p.b_stride;
  const int64_t step = p.a_step;
  const PrefetchQueue::Stream stream = p.prefetches->take(p.runs * p.depth);
  auto next_block = reinterpret_cast<intptr_t>(stream.start);
  for (int64_t run = 0; run < p.runs; ++run) {
    const float* const* table = p.a + run * p.a_stride + row;
    const float* a[height];
    SPOOL_UNROLL for (int i = 0; i < height; ++i) a[i] = table[i + 1 < height ? i : last];
    const float* const end = b + p.depth * b_stride;
    for (int64_t at = p.a_offset; b != end; at += step, b += b_stride) {
      // Or else the compiler advances a pointer for each row.
      asm("" : "+r"(at));
      if constexpr (width > 1) prefetch(b, ahead);
      __builtin_prefetch(reinterpret_cast<const void*>(next_block), 0, 2);
      next_block += stream.step;
      hn::Vec<D> right[width];
      SPOOL_UNROLL for (int j = 0; j < width; ++j) right[j] = hn::LoadU(d, b + j * vector);
      SPOOL_UNROLL for (int i = 0; i < height; ++i) {
        const auto left = hn::Set(d, a[i][at]);
        SPOOL_UNROLL for (int j = 0; j < width; ++j) {
          sums[i][j] = hn::MulAdd(left, right[j], sums[i][j]);
        }
      }
    }
  }

  // Copies, since a vector store may alias anything and would make each row reload them.
  float* const* const rows = p.out + row;
  const int64_t offset = p.out_offset;
  const float* const bias = p.bias;
  const bool accumulates = p.accumulates;
  const bool rectifies = p.rectifies;
  const Tail<float> tail(p.columns - (width - 1) * vector);
  SPOOL_UNROLL for (int i = 0; i < height; ++i) {
    if (i + 1 == height && i > last) break;
    float* out = rows[i] + offset;
    if (const float* addend = accumulates ? out : bias) {
      SPOOL_UNROLL for (int j = 0; j < width; ++j) {
        const float* from = addend + j * vector;
        sums[i][j] = hn::Add(sums[i][j], j + 1 < width ? hn::LoadU(d, from) : tail.load(from));
      }
    }
    if (rectifies) {
      SPOOL_UNROLL for (int j = 0; j < width; ++j) sums[i][j] = rectified(sums[i][j]);
    }
    SPOOL_UNROLL for (int j = 0; j + 1 < width; ++j) hn::StoreU(sums[i][j], d, out + j * vector);
    tail.store(sums[i][width - 1], out + (width - 1) * vector);
  }
}

template <int width>
void multiply_panel(const PanelProduct& p) {
  if constexpr (width > 1) {
    if (p.columns <= (width - 1) * vector) return multiply_panel<width - 1>(p);
  }
  constexpr int height = width == most_vectors ? 6 : 8;
  constexpr int64_t lines = ceil_div(width * vector * int64_t{sizeof(float)}, cache_line);
  for (int64_t row = 0, tile = 0; row < p.rows; ++tile) {
    // Each tile prefetches one line of each row of the next panel.
    const int64_t ahead = p.b_ahead * int64_t{sizeof(float)} + tile % lines * cache_line;
    if (p.rows - row >= height - 1) {
      multiply_tile<height, width>(p, row, ahead);
      row += height;
    } else if (p.rows - row > 2) {
      multiply_tile<4, width>(p, row, ahead);
      row += 4;
    } else {
      multiply_tile<2, width>(p, row, ahead);
      row += 2;
    }
  }
}

HWY_INLINE void prefetch_rows(const float* first, int64_t stride, int64_t rows, int64_t ahead) {
  for (int64_t i = 0; i < rows; ++i) prefetch(first, (i * stride + ahead) * int64_t{sizeof(float)});
}

/// Transposes `rows` of `length` elements to a vector for each element. It writes whole squares,
/// and prefetches the rows that start `ahead` elements later.
HWY_NOINLINE void to_vectors(const float* from, int64_t stride, int64_t rows, int64_t length,
                             int64_t ahead, float* to) {
  for (int64_t i = 0; i < length; i += vector) {
    prefetch_rows(from + i, stride, rows, ahead);
    pack_square(from + i, stride, rows, std::min(vector, length - i), to + i * vector, vector);
  }
}

}  // namespace

int64_t vector_floats() { return vector; }
int64_t panel_vectors() { return most_vectors; }
void multiply(const PanelProduct& product) { multiply_panel<most_vectors>(product); }

void gather(const float* const* from, int64_t offset, int64_t count, int64_t length, float* to,
            int64_t stride) {
  const D d;
  const int64_t last = (length - 1) / vector * vector;
  const Tail<float> tail(length - last);
  for (int64_t i = 0; i < count; ++i, to += stride) {
    const float* row = from[i] + offset;
    for (int64_t j = 0; j < last; j += vector) hn::StoreU(hn::LoadU(d, row + j), d, to + j);
    hn::StoreU(tail.load(row + last), d, to + last);
  }
}

HWY_FLATTEN void finish(float* pixels, int64_t count, int64_t channels, const float* bias,
                        bool rectifies) {
  for (int64_t i = 0; bias != nullptr && i < count; ++i) {
    float* pixel = pixels + i * channels;
    for_each_vector<float>(0, channels, [=](int64_t j, auto part) HWY_ATTR {
      part.store(hn::Add(part.load(pixel + j), part.load(bias + j)), pixel + j);
    });
  }
  if (!rectifies) return;
  for_each_vector<float>(0, count * channels, [=](int64_t i, auto part) HWY_ATTR {
    part.store(rectified(part.load(pixels + i)), pixels + i);
  });
}

/// `staged` has room for a vector for each tap of these channels, and a square more.
void pack_channels(const Panels& panels, bool is_transposed, const int64_t* tap_order,
                   const float* weight, int64_t panel, Interval channels, float* staged,
                   float* packed) {
  const D d;
  const int64_t taps = panels.taps;
  const int64_t width = panels.width;
  const int64_t tap_stride = panels.channels * width;
  for (int64_t j = 0; j < panels.columns_of(panel); j += vector) {
    const int64_t count = std::min(vector, panels.columns_of(panel) - j);
    const int64_t column = panels.first_column(panel) + j;
    if (is_transposed) {
      const int64_t row = panels.columns * taps;
      const float* from = weight + (panels.first_channel(panel) + channels.begin) * row +
                          column % panels.columns * taps;
      for (int64_t c = 0; c < channels.size(); ++c, from += row) {
        if (taps == 1) {
          prefetch_rows(from, 0, 1, 16 * row);
          hn::Store(Tail<float>(count).load(from), d, staged + c * vector);
        } else {
          to_vectors(from, taps, count, taps, 8 * row, staged + c * taps * vector);
        }
      }
    } else {
      to_vectors(weight + column * panels.depth() + channels.begin * taps, panels.depth(), count,
                 channels.size() * taps, channels.size() * taps, staged);
    }
    for (int64_t tap = 0; tap < taps; ++tap) {
      float* to = packed + panel * panels.stride() + tap_order[tap] * tap_stride + j;
      for (int64_t c = 0; c < channels.size(); ++c) {
        float* row = to + (channels.begin + c) * width;
        prefetch_rows(row, 0, 1, channels.size() * width);
        hn::Store(hn::Load(d, staged + (c * taps + tap) * vector), d, row);
      }
    }
  }
}

/// The reverse of `pack_channels`, for the sum of `parts` packed gradients.
void unpack_channels(const Panels& panels, const float* sums, int64_t parts, int64_t panel,
                     Interval channels, float* staged, float* weight) {
  const D d;
  const int64_t taps = panels.taps;
  const int64_t width = panels.width;
  const int64_t size = panels.size();
  const int64_t length = channels.size() * taps;
  std::fill_n(staged + length * vector, vector * vector, 0.0F);
  for (int64_t j = 0; j < panels.columns_of(panel); j += vector) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* from =
          sums + panel * panels.stride() + (tap * panels.channels + channels.begin) * width + j;
      for (int64_t c = 0; c < channels.size(); ++c, from += width) {
        prefetch_rows(from, size, parts, channels.size() * width);
        auto sum = hn::Load(d, from);
        for (int64_t i = 1; i < parts; ++i) sum = hn::Add(sum, hn::Load(d, from + i * size));
        hn::Store(sum, d, staged + (c * taps + tap) * vector);
      }
    }
    float* to = weight + (panels.first_column(panel) + j) * panels.depth() + channels.begin * taps;
    for (int64_t i = 0; i < length; i += vector) {
      prefetch_rows(to + i, panels.depth(), vector, length);
      unpack_square(staged + i * vector, to + i, panels.depth(),
                    std::min(vector, panels.columns_of(panel) - j), std::min(vector, length - i));
    }
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

HWY_EXPORT(vector_floats);
HWY_EXPORT(panel_vectors);
HWY_EXPORT(multiply);
HWY_EXPORT(gather);
HWY_EXPORT(finish);
HWY_EXPORT(pack_channels);
HWY_EXPORT(unpack_channels);

/// Calls `body(panel, channels, staged)` in parallel on pieces of a weight that fit the L1 cache.
template <class Body>
void for_each_piece(const Panels& panels, const Body& body) {
  const int64_t lanes = float_lanes();
  const int64_t step = std::min(panels.channels, round_up(ceil_div(64, panels.taps), lanes));
  const int64_t pieces = ceil_div(panels.channels, step);
  const int64_t grain = grain_for(step * panels.taps * panels.width);
  parallel_for(panels.count() * pieces, grain, [&](int64_t begin, int64_t end) {
    const Scratch<float> staged((step * panels.taps + lanes) * lanes);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first = item % pieces * step;
      body(item / pieces, Interval{first, std::min(first + step, panels.channels)}, staged.data());
    }
  });
}

}  // namespace

int64_t float_lanes() { return HWY_DYNAMIC_DISPATCH(vector_floats)(); }

int64_t threads_for(const ConvolutionCall& call) {
  constexpr int64_t products_of_a_thread = 1 << 20;
  const int64_t pixels = call.y->numel / call.y->shape[1];
  return std::clamp<int64_t>(pixels / ceil_div(products_of_a_thread, call.weight->numel), 1,
                             available_threads());
}

Panels::Panels(const kernel::Convolution& kernel, const Shape& weight)
    : groups(kernel.groups),
      taps(weight[2] * weight[3]),
      channels(kernel.pass == Pass::backward_data ? weight[0] / groups : weight[1]),
      columns(kernel.pass == Pass::backward_data ? weight[1] : weight[0] / groups),
      per_group(ceil_div(columns, float_lanes() * HWY_DYNAMIC_DISPATCH(panel_vectors)())),
      width(round_up(ceil_div(columns, per_group), float_lanes())) {}

void PanelProduct::run() const { HWY_DYNAMIC_DISPATCH(multiply)(*this); }

void gather_rows(const float* const* from, int64_t offset, int64_t count, int64_t length, float* to,
                 int64_t stride) {
  HWY_DYNAMIC_DISPATCH(gather)(from, offset, count, length, to, stride);
}

void finish_pixels(float* pixels, int64_t count, int64_t channels, const float* bias,
                   bool rectifies) {
  HWY_DYNAMIC_DISPATCH(finish)(pixels, count, channels, bias, rectifies);
}

Scratch<float*> row_pointers(float* first, int64_t step, int64_t count) {
  Scratch<float*> rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = first + i * step;
  return rows;
}

void pack_panels(const kernel::Convolution& kernel, const View& weight, float* packed) {
  const Panels panels(kernel, weight.shape);
  const std::vector<int64_t> order = packed_tap_order(kernel);
  const auto pack = HWY_DYNAMIC_DISPATCH(pack_channels);
  for_each_piece(panels, [&](int64_t panel, Interval channels, float* staged) {
    pack(panels, kernel.pass == Pass::backward_data, order.data(), weight.as<float>(), panel,
         channels, staged, packed);
  });
}

void sum_weight_gradient(const ConvolutionCall& call, const Panels& panels, int64_t units,
                         int64_t fewest_units, const GradientTerms& terms) {
  // Each slice of the panels reads all of x, and each part of the units has a copy of the weight.
  const int64_t threads = threads_for(call);
  const int64_t slices = std::clamp<int64_t>(4 * threads * panels.size() / call.x->numel, 1,
                                             std::min(threads, panels.count()));
  // A part is summed block after block in float32, so more of them also bound the rounding error.
  constexpr int64_t pixels_of_a_part = 1 << 14;
  const int64_t sharing = std::max<int64_t>(threads / slices, 1);
  const int64_t wanted =
      round_up(ceil_div(call.y->numel / call.y->shape[1], pixels_of_a_part), sharing);
  const int64_t affordable = 2 + 4 * (call.x->numel + call.y->numel) / panels.size();
  const int64_t parts = std::clamp<int64_t>(units / fewest_units, 1, std::min(wanted, affordable));

  const Scratch<float> sums(parts * panels.size());
  parallel_for(parts * slices, 1, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      terms(Interval{0, units}.part(item / slices, parts),
            Interval{0, panels.count()}.part(item % slices, slices),
            &sums[item / slices * panels.size()]);
    }
  });
  const auto unpack = HWY_DYNAMIC_DISPATCH(unpack_channels);
  for_each_piece(panels, [&](int64_t panel, Interval channels, float* staged) {
    unpack(panels, sums.data(), parts, panel, channels, staged, call.weight->as<float>());
  });
  for (int64_t panel = 0; call.bias != nullptr && panel < panels.count(); ++panel) {
    const float* row = &sums[panel * panels.stride() + panels.depth() * panels.width];
    for (int64_t j = 0; j < panels.columns_of(panel); ++j) {
      double total = 0;
      for (int64_t part = 0; part < parts; ++part) total += row[part * panels.size() + j];
      call.bias->as<float>()[panels.first_column(panel) + j] = static_cast<float>(total);
    }
  }
}

}  // namespace spool::detail::cpu
#endif

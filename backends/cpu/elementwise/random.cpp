// The Random kernel. A tile of Philox words is made with SIMD, and then turned into elements by the
// formulas of philox.h, as float32, float64 or int64, from which any other dtype is converted.

#include <spool/backends/cpu/elementwise/convert.h>
#include <spool/backends/cpu/threads/parallel.h>
#include <spool/backends/math/philox.h>
#include <spool/tensor/dispatch.h>

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spool/backends/cpu/elementwise/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Writes `count` blocks from number `first`, and then more up to a multiple of 64.
void make_blocks(uint64_t seed, uint64_t first, int64_t count, uint32_t* words) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(words + 4 * i, philox::block_at(seed, first + i).words, sizeof(philox::Block));
  }
#else
  // Each word has a 64-bit lane to itself, so one multiplication gives both halves of its product.
  // The upper half of a lane is never cleared, because MulEven does not read it.
  const hn::CappedTag<uint64_t, 64> d;
  const hn::Repartition<uint32_t, decltype(d)> halves;
  const auto first_multiplier = hn::Set(halves, philox::first_multiplier);
  const auto second_multiplier = hn::Set(halves, philox::second_multiplier);
  const auto low_half = hn::Set(d, 0xFFFFFFFF);
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  auto counters = hn::Add(hn::Set(d, first), hn::Iota(d, 0));
  for (int64_t i = 0; i < count; i += lanes) {
    auto x0 = counters;
    auto x1 = hn::ShiftRight<32>(counters);
    auto x2 = hn::Zero(d);
    auto x3 = hn::Zero(d);
#pragma GCC unroll 10
    for (uint32_t round = 0; round < philox::rounds; ++round) {
      const auto left = hn::MulEven(hn::BitCast(halves, x0), first_multiplier);
      const auto right = hn::MulEven(hn::BitCast(halves, x2), second_multiplier);
      const auto first_key = hn::Set(d, seed + uint64_t{round} * philox::first_key_step);
      const auto second_key = hn::Set(d, (seed >> 32) + uint64_t{round} * philox::second_key_step);
      x0 = hn::Xor(hn::ShiftRight<32>(right), hn::Xor(x1, first_key));
      x2 = hn::Xor(hn::ShiftRight<32>(left), hn::Xor(x3, second_key));
      x1 = right;
      x3 = left;
    }
    HWY_ALIGN uint64_t pairs[2 * hn::MaxLanes(d)];
    hn::StoreInterleaved2(hn::OrAnd(hn::ShiftLeft<32>(x1), x0, low_half),
                          hn::OrAnd(hn::ShiftLeft<32>(x3), x2, low_half), d, pairs);
    std::memcpy(words + 4 * i, pairs, lanes * sizeof(philox::Block));
    counters = hn::Add(counters, hn::Set(d, lanes));
  }
#endif
}

/// For every distribution but `integer`. `in` is null except for dropout.
HWY_FLATTEN void make_floats(const kernel::Random& draw, const uint32_t* words, int64_t count,
                             const float* in, float* out) {
  using philox::Distribution;
  const auto a = static_cast<float>(draw.a);
  const auto b = static_cast<float>(draw.b);
  if (draw.distribution == Distribution::uniform) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
      out[i] = philox::uniform<float>(philox::unit(words[i]), a, b);
  } else if (draw.distribution == Distribution::normal) {
    // An odd count still computes its last pair, of which only the first is wanted.
    const int64_t pairs = count / 2;
    const auto make_pair = [&](int64_t i, float& first, float& second) HWY_ATTR {
      const auto pair = philox::normal_pair(words[2 * i], words[2 * i + 1]);
      first = a + b * pair.first;
      second = a + b * pair.second;
    };
#pragma omp simd
    for (int64_t i = 0; i < pairs; ++i) make_pair(i, out[2 * i], out[2 * i + 1]);
    if (float unwanted = 0; count % 2 != 0) make_pair(pairs, out[count - 1], unwanted);
  } else {
    // A threshold of 2^32 does not fit a lane, so the highest word that passes is compared.
    const uint64_t threshold = philox::threshold_for(draw.a);
    const auto highest = static_cast<uint32_t>(threshold - 1);
    const float value = threshold == 0 ? 0 : in != nullptr ? b : 1;
    const auto bits = std::bit_cast<uint32_t>(value);
    const auto element = [&](int64_t i) HWY_ATTR {
      return std::bit_cast<float>(bits & (0 - uint32_t{words[i] <= highest}));
    };
    if (in != nullptr) {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = in[i] * element(i);
    } else {
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) out[i] = element(i);
    }
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::cpu {
namespace {

HWY_EXPORT(make_blocks);
HWY_EXPORT(make_floats);

constexpr int64_t tile_blocks = 256;

philox::Block block_of(const uint32_t* words) { return {{words[0], words[1], words[2], words[3]}}; }

void make_integers(const kernel::Random& draw, const uint32_t* words, int64_t count, int64_t* out) {
  const uint64_t low = math::wrapping(draw.low);
  const uint64_t range = draw.range;
  for (int64_t i = 0; i < count; ++i) {
    out[i] = static_cast<int64_t>(low + philox::below(range, block_of(words + 4 * i)));
  }
}

/// For `uniform`, `normal` and `dropout`.
void make_doubles(const kernel::Random draw, const uint32_t* words, int64_t count, const double* in,
                  double* out) {
  const auto bits = [words](int64_t i) { return philox::joined(words[2 * i], words[2 * i + 1]); };
  if (draw.distribution == philox::Distribution::uniform) {
    for (int64_t i = 0; i < count; ++i) {
      out[i] = philox::uniform<double>(philox::unit(bits(i)), draw.a, draw.b);
    }
  } else if (draw.distribution == philox::Distribution::normal) {
    for (int64_t i = 0; i < count; i += 2) {
      const auto pair = philox::normal_pair(bits(i), bits(i + 1));
      out[i] = draw.a + draw.b * pair.first;
      if (i + 1 < count) out[i + 1] = draw.a + draw.b * pair.second;
    }
  } else {
    const uint64_t threshold = philox::threshold_for(draw.a);
    const double factors[] = {0, draw.b};
    for (int64_t i = 0; i < count; ++i) out[i] = in[i] * factors[words[i] < threshold ? 1 : 0];
  }
}

/// A uniform half that has rounded up to the end of the range goes to its start.
template <class T>
void wrap_halves(const kernel::Random& draw, T* values, int64_t count) {
  const uint16_t low = math::convert<T>(draw.a).bits;
  const T high = math::convert<T>(draw.b);
  // A zero of either sign equals the other.
  const uint16_t compared = high == 0.0F ? 0x7FFF : 0xFFFF;
  const uint16_t high_bits = high.bits & compared;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const uint16_t bits = values[i].bits;
    values[i].bits = static_cast<uint16_t>(bits & compared) == high_bits ? low : bits;
  }
}

/// `in` is null except for dropout.
void make_elements(const kernel::Random& draw, const uint32_t* words, int64_t count, DType dtype,
                   const void* in, void* out) {
  if (draw.distribution == philox::Distribution::integer) {
    alignas(64) int64_t integers[tile_blocks];
    make_integers(draw, words, count, integers);
    converter(dtype, int64)(out, integers, count);
  } else if (dtype == float32) {
    HWY_DYNAMIC_DISPATCH(make_floats)
    (draw, words, count, static_cast<const float*>(in), static_cast<float*>(out));
  } else if (dtype == float64 && draw.distribution != philox::Distribution::bernoulli) {
    make_doubles(draw, words, count, static_cast<const double*>(in), static_cast<double*>(out));
  } else {
    alignas(64) float floats[4 * tile_blocks];
    if (in != nullptr) converter(float32, dtype)(floats, in, count);
    HWY_DYNAMIC_DISPATCH(make_floats)(draw, words, count, in != nullptr ? floats : nullptr, floats);
    converter(dtype, float32)(out, floats, count);
    if (draw.distribution != philox::Distribution::uniform) return;
    dispatch<HalfTypes>("rand", dtype,
                        [&]<class T>() { wrap_halves(draw, static_cast<T*>(out), count); });
  }
}

}  // namespace

void run(const kernel::Random& draw, const Operands& operands) {
  const View& out = operands.out();
  const int per_block = philox::elements_per_block(draw.distribution, out.dtype == float64);
  const int64_t tile = tile_blocks * per_block;
  parallel_for((out.numel + tile - 1) / tile, grain_for(2 * tile), [&](int64_t begin, int64_t end) {
    alignas(64) uint32_t words[4 * tile_blocks];
    for (int64_t i = begin; i < end; ++i) {
      const int64_t count = std::min(tile, out.numel - i * tile);
      HWY_DYNAMIC_DISPATCH(make_blocks)
      (draw.seed, draw.first_block + i * tile_blocks, (count + per_block - 1) / per_block, words);
      const int64_t offset = i * tile * element_size(out.dtype);
      make_elements(draw, words, count, out.dtype,
                    operands.has_in(0) ? operands.in().data + offset : nullptr, out.data + offset);
    }
  });
}

}  // namespace spool::detail::cpu
#endif

// The Random kernel. A tile of Philox words is made with SIMD, and then turned into elements by the
// formulas of philox.h: in vectorised loops for float32, and one by one for the other dtypes.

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

template <class T>
void make_elements(const kernel::Random& draw, const uint32_t* words, int per_block, int64_t count,
                   const T* in, T* out) {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  if constexpr (std::is_same_v<T, float>) {
    if (per_block > 1) return HWY_DYNAMIC_DISPATCH(make_floats)(draw, words, count, in, out);
  }
  for (int64_t i = 0; i < count; words += 4) {
    const philox::Block block = {{words[0], words[1], words[2], words[3]}};
    for (int place = 0; place < per_block && i < count; ++place, ++i) {
      out[i] = in == nullptr ? philox::element_of<T>(draw, block, place)
                             : math::convert<T>(math::convert<Real>(in[i]) *
                                                philox::element_of<Real>(draw, block, place));
    }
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
      dispatch<RealTypes>(operands.op, out.dtype, [&]<class T>() {
        const T* in = operands.has_in(0) ? operands.in().as<T>() + i * tile : nullptr;
        make_elements(draw, words, per_block, count, in, out.as<T>() + i * tile);
      });
    }
  });
}

}  // namespace spool::detail::cpu
#endif

#pragma once

// What each element of a random draw is. It depends only on the seed and on the element's position,
// so every device, instruction set and thread count gives the same stream. Normal draws agree
// between a GPU and the CPU to rounding, and all others exactly.
//
// The bits are Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

#include <spool/backends/kernels/random.h>
#include <spool/backends/math/scalar_math.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace spool::detail::philox {

using Distribution = kernel::Random::Distribution;

inline constexpr int rounds = 10;
inline constexpr uint32_t first_multiplier = 0xD2511F53;
inline constexpr uint32_t second_multiplier = 0xCD9E8D57;
inline constexpr uint32_t first_key_step = 0x9E3779B9;
inline constexpr uint32_t second_key_step = 0xBB67AE85;

struct Block {
  uint32_t words[4];
};

/// Block number `counter` of the stream that `seed` names. A rejection sampler gets further blocks
/// for the same counter with a later `attempt`.
SPOOL_HOST_DEVICE inline Block block_at(uint64_t seed, uint64_t counter, uint32_t attempt = 0) {
  Block x = {{static_cast<uint32_t>(counter), static_cast<uint32_t>(counter >> 32), attempt, 0}};
  auto first_key = static_cast<uint32_t>(seed);
  auto second_key = static_cast<uint32_t>(seed >> 32);
  for (int round = 0; round < rounds; ++round) {
    const uint64_t first = uint64_t{first_multiplier} * x.words[0];
    const uint64_t second = uint64_t{second_multiplier} * x.words[2];
    x = {{static_cast<uint32_t>(second >> 32) ^ x.words[1] ^ first_key,
          static_cast<uint32_t>(second),
          static_cast<uint32_t>(first >> 32) ^ x.words[3] ^ second_key,
          static_cast<uint32_t>(first)}};
    first_key += first_key_step;
    second_key += second_key_step;
  }
  return x;
}

/// How many neighbouring elements come from one block.
SPOOL_HOST_DEVICE constexpr int elements_per_block(Distribution distribution, bool is_float64) {
  if (distribution == Distribution::integer) return 1;
  const bool is_real =
      distribution == Distribution::uniform || distribution == Distribution::normal;
  return is_real && is_float64 ? 2 : 4;
}

SPOOL_HOST_DEVICE inline uint64_t joined(uint32_t low, uint32_t high) {
  return low | uint64_t{high} << 32;
}

/// In [0, 1), with as many random bits as the type has digits.
SPOOL_HOST_DEVICE inline float unit(uint32_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits >> 8)) * 0x1p-24F;
}
SPOOL_HOST_DEVICE inline double unit(uint64_t bits) {
  return static_cast<double>(static_cast<int64_t>(bits >> 11)) * 0x1p-53;
}

/// The point at `fraction` of [low, high). One that rounds up to `high` wraps round to `low`.
template <class T, class Real>
SPOOL_HOST_DEVICE T uniform(Real fraction, Real low, Real high) {
  const T value = math::convert<T>(low + fraction * (high - low));
  return value < math::convert<T>(high) ? value : math::convert<T>(low);
}

/// A word below this comes with probability `p`.
SPOOL_HOST_DEVICE inline uint64_t threshold_for(double p) {
  return static_cast<uint64_t>(std::rint(p * 0x1p32));
}

/// The block as a 128-bit fraction of `range`, which leaves a bias below 2^-64.
SPOOL_HOST_DEVICE inline uint64_t below(uint64_t range, const Block& block) {
  using Wide = __uint128_t;
  const Wide low = Wide{joined(block.words[0], block.words[1])} * range;
  const Wide high = Wide{joined(block.words[2], block.words[3])} * range;
  return static_cast<uint64_t>((high + (low >> 64)) >> 64);
}

template <class Real>
struct NormalPair {
  Real first;
  Real second;
};

/// Box and Muller's transform. It has no branch and no call, so that a loop of it vectorises and
/// gives the same bits on every instruction set.
SPOOL_HOST_DEVICE inline NormalPair<float> normal_pair(uint32_t radial, uint32_t angular) {
  // u in (0, 1] is 2^exponent * m with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)).
  const float u = (static_cast<float>(static_cast<int32_t>(radial >> 1)) + 0.5F) * 0x1p-31F;
  const int32_t exponent = (std::bit_cast<int32_t>(u) - 0x3F3504F3) >> 23;
  const float m = std::bit_cast<float>(std::bit_cast<int32_t>(u) - exponent * (1 << 23));
  const float s = (m - 1) / (m + 1);
  const float s2 = s * s;
  const float atanh = s * (1 + s2 * (1.0F / 3 + s2 * (1.0F / 5 + s2 * (1.0F / 7))));
  const float radius = std::sqrt(static_cast<float>(-exponent) * 1.38629436112F - 4 * atanh);

  // An angle within an eighth of a turn, then a swap and two signs to reach the whole circle.
  const float x = (unit(angular) + 0x1p-25F) * 0.785398163397F;
  const float x2 = x * x;
  const float sine = x * (1 - x2 * (1.0F / 6 - x2 * (1.0F / 120 - x2 * (1.0F / 5040))));
  const float cosine = 1 - x2 * (0.5F - x2 * (1.0F / 24 - x2 * (1.0F / 720 - x2 * (1.0F / 40320))));
  const auto first = std::bit_cast<uint32_t>(radius * cosine);
  const auto second = std::bit_cast<uint32_t>(radius * sine);
  const uint32_t swap = (first ^ second) & (0 - (angular >> 2 & 1));
  return {std::bit_cast<float>(first ^ swap ^ angular << 31),
          std::bit_cast<float>(second ^ swap ^ (angular >> 1) << 31)};
}

SPOOL_HOST_DEVICE inline NormalPair<double> normal_pair(uint64_t radial, uint64_t angular) {
  const double radius = std::sqrt(-2 * std::log(1 - unit(radial)));
  const double angle = unit(angular) * 6.283185307179586477;
  return {radius * std::cos(angle), radius * std::sin(angle)};
}

/// The element at `place` among those that come from `block`.
template <class T>
SPOOL_HOST_DEVICE T element_of(const kernel::Random& draw, const Block& block, int place) {
  using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
  const auto bits = [&block](int i) {
    if constexpr (std::is_same_v<T, double>) {
      return joined(block.words[2 * i], block.words[2 * i + 1]);
    } else {
      return block.words[i];
    }
  };
  const auto a = static_cast<Real>(draw.a);
  const auto b = static_cast<Real>(draw.b);
  switch (draw.distribution) {
    case Distribution::uniform:
      return uniform<T>(unit(bits(place)), a, b);
    case Distribution::normal: {
      const NormalPair<Real> pair = normal_pair(bits(place & 2), bits((place & 2) + 1));
      return math::convert<T>(a + b * (place % 2 == 0 ? pair.first : pair.second));
    }
    case Distribution::bernoulli:
      return math::convert<T>(block.words[place] < threshold_for(draw.a));
    case Distribution::dropout:
      return math::convert<T>(block.words[place] < threshold_for(draw.a) ? b : 0);
    default:
      return math::convert<T>(
          static_cast<int64_t>(math::wrapping(draw.low) + below(draw.range, block)));
  }
}

/// Element `i` of a draw into a tensor of T. For dropout, T is the type that it multiplies in.
template <class T>
SPOOL_HOST_DEVICE T element(const kernel::Random& draw, int64_t i) {
  const int count = elements_per_block(draw.distribution, std::is_same_v<T, double>);
  const Block block = block_at(draw.seed, draw.first_block + static_cast<uint64_t>(i / count));
  return element_of<T>(draw, block, static_cast<int>(i % count));
}

}  // namespace spool::detail::philox

// kernel::Random: a thread for each Philox block.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/philox.h>

namespace spool::detail::gpu {
namespace {

template <class T>
struct RandomKernel {
  static constexpr int width = 4;

  kernel::Random draw;
  int per_block;
  int64_t numel;
  T* out;
  const T* in;

  SPOOL_DEVICE void operator()(int64_t thread) const {
    using Distribution = kernel::Random::Distribution;
    const philox::Block block = philox::block_at(draw.seed, draw.first_block + thread);
    const int64_t first = thread * per_block;
    const int count = numel - first < per_block ? static_cast<int>(numel - first) : per_block;
    Pack<T, width> pack{};
    // With the distribution known inside the loop, neighbouring elements share subexpressions.
    const auto fill = [&](Distribution distribution) {
      kernel::Random known = draw;
      known.distribution = distribution;
      SPOOL_UNROLL
      for (int i = 0; i < philox::elements_per_block(distribution, std::is_same_v<T, double>);
           ++i) {
        pack[i] = philox::element_of<T>(known, block, i);
      }
    };
    if (draw.distribution == Distribution::integer) {
      fill(Distribution::integer);
    } else if (draw.distribution == Distribution::bernoulli) {
      fill(Distribution::bernoulli);
    } else if constexpr (!std::is_integral_v<T>) {
      if (draw.distribution == Distribution::uniform) {
        fill(Distribution::uniform);
      } else if (draw.distribution == Distribution::normal) {
        fill(Distribution::normal);
      } else {
        kernel::Random known = draw;
        known.distribution = Distribution::dropout;
        pack = load_pack<width>(in + first, 1, count);
        SPOOL_UNROLL
        for (int i = 0; i < width; ++i) {
          const auto factor = philox::element_of<Widened<T>>(known, block, i);
          pack[i] = convert<T>(convert<Widened<T>>(pack[i]) * factor);
        }
      }
    }
    store_pack(out + first, 1, count, pack);
  }
};

}  // namespace

void run(OpContext& context, const kernel::Random& draw, const Operands& operands) {
  const View& out = operands.out();
  const int per_block = philox::elements_per_block(draw.distribution, out.dtype == float64);
  dispatch<RealTypes>(operands.op, out.dtype, [&]<class T>() {
    launch_threads(
        context, divide_up(out.numel, per_block),
        RandomKernel<T>{draw, per_block, out.numel, out.as<T>(), input_or_null<T>(operands, 0)});
  });
}

const Registration<kernel::Random, run> random_registration;

}  // namespace spool::detail::gpu

// kernel::OptimizerStep.

#include <spool/backends/cuda/elements.h>
#include <spool/backends/optimizer_formulas.h>

#include <utility>

namespace spool::detail::gpu {
namespace {

template <class T>
struct StepKernel {
  using Real = Compute<T>;
  using Method = optimizer::Method;
  static constexpr int width = std::min(pack_width<T>, 4);
  static constexpr int most_arrays = 1 + kernel::OptimizerStep::max_states;
  static constexpr int method_count = static_cast<int>(Method::amsgrad) + 1;
  using Values = Pack<Real, width>;

  Method method;
  optimizer::Rates<Real> rates;
  int64_t numel;
  const T* gradient;
  /// The parameter, then as many states as there are.
  T* arrays[most_arrays] = {};

  template <Method method>
  SPOOL_DEVICE bool update(Values (&x)[most_arrays], const Values& g) const {
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) {
      optimizer::update<method>(rates, x[0][i], g[i], x[1][i], x[2][i], x[3][i]);
    }
    return true;
  }

  template <int... Methods>
  SPOOL_DEVICE void update(Values (&x)[most_arrays], const Values& g,
                           std::integer_sequence<int, Methods...> /*all*/) const {
    static_cast<void>(((method == Method{Methods} && update<Method{Methods}>(x, g)) || ...));
  }

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const int64_t first = thread * width;
    const int count = pack_count<width>(numel - first);
    const Values g = convert_pack<Real>(load_pack<width>(gradient + first, 1, count));
    Values x[most_arrays] = {};
    SPOOL_UNROLL
    for (int k = 0; k < most_arrays; ++k) {
      if (arrays[k] != nullptr)
        x[k] = convert_pack<Real>(load_pack<width>(arrays[k] + first, 1, count));
    }
    update(x, g, std::make_integer_sequence<int, method_count>{});
    SPOOL_UNROLL
    for (int k = 0; k < most_arrays; ++k) {
      if (arrays[k] != nullptr) store_pack(arrays[k] + first, 1, count, convert_pack<T>(x[k]));
    }
  }
};

}  // namespace

void run(Job& job, const kernel::OptimizerStep& step, const Operands& operands) {
  const View& parameter = operands.out();
  dispatch(parameter.dtype, [&]<class T>() {
    if constexpr (!std::is_integral_v<T>) {
      StepKernel<T> kernel = {step.method, optimizer::Rates<Compute<T>>(step), parameter.numel,
                              operands.in().as<T>()};
      for (int k = 0; k <= state_count(step.method); ++k)
        kernel.arrays[k] = operands.out(k).as<T>();
      launch_threads(job, divide_up(parameter.numel, kernel.width), kernel);
    }
  });
}

}  // namespace spool::detail::gpu

// kernel::OptimizerStep.

#include <spool/backends/cuda/kernels/elements.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/math/optimizer_formulas.h>

#include <utility>

namespace spool::detail::gpu {
namespace {

template <class T>
struct StepKernel {
  using Real = Widened<T>;
  using Method = optimizer::Method;
  static constexpr int width = std::min(pack_width<T>, 4);
  static constexpr int max_states = kernel::OptimizerStep::max_states;
  static constexpr int method_count = static_cast<int>(Method::amsgrad) + 1;
  using Values = Pack<Real, width>;

  Method method;
  optimizer::Rates<Real> rates;
  int64_t numel;
  const T* gradient;
  T* parameter;
  /// Null beyond those that the method has.
  Real* states[max_states] = {};

  template <Method method>
  SPOOL_DEVICE bool update(Values& p, const Values& g, Values (&s)[max_states]) const {
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) {
      optimizer::update<method>(rates, p[i], g[i], s[0][i], s[1][i], s[2][i]);
    }
    return true;
  }

  template <int... Methods>
  SPOOL_DEVICE void update(Values& p, const Values& g, Values (&s)[max_states],
                           std::integer_sequence<int, Methods...> /*all*/) const {
    static_cast<void>(((method == Method{Methods} && update<Method{Methods}>(p, g, s)) || ...));
  }

  SPOOL_DEVICE void operator()(int64_t thread) const {
    const int64_t first = thread * width;
    const int count = pack_count<width>(numel - first);
    const Values g = convert_pack<Real>(load_pack<width>(gradient + first, 1, count));
    Values p = convert_pack<Real>(load_pack<width>(parameter + first, 1, count));
    Values s[max_states] = {};
    SPOOL_UNROLL
    for (int k = 0; k < max_states; ++k) {
      if (states[k] != nullptr) s[k] = load_pack<width>(states[k] + first, 1, count);
    }
    update(p, g, s, std::make_integer_sequence<int, method_count>{});
    store_pack(parameter + first, 1, count, convert_pack<T>(p));
    SPOOL_UNROLL
    for (int k = 0; k < max_states; ++k) {
      if (states[k] != nullptr) store_pack(states[k] + first, 1, count, s[k]);
    }
  }
};

}  // namespace

void run(OpContext& context, const kernel::OptimizerStep& step, const Operands& operands) {
  const View& parameter = operands.out();
  dispatch<FloatingTypes>(operands.op, parameter.dtype, [&]<class T>() {
    StepKernel<T> kernel = {step.method, optimizer::Rates<Widened<T>>(step), parameter.numel,
                            operands.in().as<T>(), parameter.as<T>()};
    for (int k = 0; k < state_count(step.method); ++k) {
      kernel.states[k] = operands.out(1 + k).as<Widened<T>>();
    }
    launch_threads(context, divide_up(parameter.numel, kernel.width), kernel);
  });
}

const Registration<kernel::OptimizerStep, run> optimizer_step_registration;

}  // namespace spool::detail::gpu

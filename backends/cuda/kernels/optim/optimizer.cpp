// kernel::OptimizerStep and kernel::ListStep, with a launch for each dtype.

#include <spool/backends/cuda/kernels/optim/pack_list.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/lists.h>
#include <spool/backends/math/optimizer_formulas.h>

#include <span>
#include <utility>

namespace spool::detail::gpu {
namespace {

template <class S, class T = Widened<S>>
struct StepKernel {
  using Method = optimizer::Method;
  static constexpr int width = pack_width<T>;
  static constexpr int max_states = kernel::OptimizerStep::max_states;
  static constexpr int method_count = static_cast<int>(Method::amsgrad) + 1;
  using Values = Pack<T, width>;

  struct Step {
    Method method;
    optimizer::Rates<T> rates;
    S* parameter;
    const S* gradient;
    /// Null beyond those that the method has.
    T* states[max_states] = {};
  };
  enum Layout { of_parameter, of_gradient, of_states };
  using List = PackList<Step, 3, width>;

  List list;

  template <Method method>
  SPOOL_DEVICE static bool update(const Step& step, Values& p, const Values& g,
                                  Values (&s)[max_states]) {
    SPOOL_UNROLL
    for (int i = 0; i < width; ++i) {
      optimizer::update<method>(step.rates, p[i], g[i], s[0][i], s[1][i], s[2][i]);
    }
    return true;
  }

  template <int... Methods>
  SPOOL_DEVICE static void update(const Step& step, Values& p, const Values& g,
                                  Values (&s)[max_states],
                                  std::integer_sequence<int, Methods...> /*all*/) {
    static_cast<void>(
        ((step.method == Method{Methods} && update<Method{Methods}>(step, p, g, s)) || ...));
  }

  SPOOL_DEVICE static void step_pack(const Step& step, const typename List::Place& place) {
    const auto gradient = load_chunk(step.gradient, place[of_gradient]);
    const auto parameter = load_chunk(step.parameter, place[of_parameter]);
    Values s[max_states] = {};
    SPOOL_UNROLL
    for (int k = 0; k < max_states; ++k) {
      if (step.states[k] != nullptr) s[k] = load_chunk(step.states[k], place[of_states]).widened();
    }
    Values p = parameter.widened();
    update(step, p, gradient.widened(), s, std::make_integer_sequence<int, method_count>{});
    store_chunk(step.parameter, place[of_parameter], p);
    SPOOL_UNROLL
    for (int k = 0; k < max_states; ++k) {
      if (step.states[k] != nullptr) store_chunk(step.states[k], place[of_states], s[k]);
    }
  }

  SPOOL_DEVICE void operator()(int64_t tile, const ThreadGroup& group) const {
    const typename List::Item item = list.item_of(tile);
    for (const int lane : group.lanes()) {
      list.each_pack(item, tile, lane, [&](const auto& place) { step_pack(item.payload, place); });
    }
  }
};

void step_parameters(OpContext& context, std::span<const kernel::OptimizerStep> steps,
                     const Operands& operands) {
  for_each_floating_type([&]<class S>() {
    using Kernel = StepKernel<S>;
    typename Kernel::List::Builder list(context);
    for (size_t i = 0; i < steps.size(); ++i) {
      const size_t first = i * kernel::ListStep::outputs_each;
      const View& parameter = operands.out(first);
      if (parameter.dtype != dtype_of<S>) continue;
      typename Kernel::Step step = {steps[i].method, optimizer::Rates<Widened<S>>(steps[i]),
                                    parameter.as<S>(), operands.in(i).as<S>()};
      const int count = state_count(step.method);
      for (int k = 0; k < count; ++k) step.states[k] = operands.out(first + 1 + k).as<Widened<S>>();
      list.add(step, {&parameter, &operands.in(i), &operands.out(first + count)});
    }
    list.template launch<Kernel>();
  });
}

}  // namespace

void run(OpContext& context, const kernel::OptimizerStep& step, const Operands& operands) {
  require_dtype<FloatingTypes>(operands.op, operands.out().dtype);
  step_parameters(context, {&step, 1}, operands);
}

void run(OpContext& context, const kernel::ListStep& /*kernel*/, const Operands& operands) {
  const size_t count = operands.input_count - 1;
  step_parameters(context, {operands.in(count).as<kernel::OptimizerStep>(), count}, operands);
}

const Registration<kernel::OptimizerStep, run> optimizer_step_registration;
const Registration<kernel::ListStep, run> list_step_registration;

}  // namespace spool::detail::gpu

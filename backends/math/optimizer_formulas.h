#pragma once

// What each optimiser does to one element, on the CPU and on a GPU.

#include <spool/backends/kernels/optimizer.h>
#include <spool/backends/math/scalar_math.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

namespace spool::detail::optimizer {

using Method = kernel::OptimizerStep::Method;

/// A step's settings in the compute type T, float or double.
template <class T>
struct Rates {
  using Mask = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  SPOOL_HOST_DEVICE static Mask mask(bool condition) { return Mask{0} - Mask{condition}; }

  SPOOL_HOST_DEVICE explicit Rates(const kernel::OptimizerStep& step)
      : lr(static_cast<T>(step.lr)),
        weight_decay(static_cast<T>(step.weight_decay)),
        shrink(static_cast<T>(step.shrink)),
        momentum(static_cast<T>(step.momentum)),
        gain(static_cast<T>(step.gain)),
        smoothing(static_cast<T>(step.smoothing)),
        square_gain(static_cast<T>(1 - step.smoothing)),
        root_scale(static_cast<T>(step.root_scale)),
        eps(static_cast<T>(step.eps)),
        decays(mask(step.weight_decay != 0)),
        nesterov(mask(step.nesterov)) {}

  T lr, weight_decay, shrink, momentum, gain, smoothing, square_gain, root_scale, eps;
  Mask decays, nesterov;
};

/// A bitwise select, since a branch would keep the CPU's loop from being vectorised.
template <class T, class Mask>
SPOOL_HOST_DEVICE inline T choose(Mask mask, T if_set, T otherwise) {
  return std::bit_cast<T>((std::bit_cast<Mask>(if_set) & mask) |
                          (std::bit_cast<Mask>(otherwise) & ~mask));
}

/// Updates the parameter `p` and the first `state_count(method)` states, from the gradient `g`.
template <Method method, class T>
[[gnu::always_inline]] SPOOL_HOST_DEVICE inline void update(const Rates<T>& r, T& p, T g, T& state0,
                                                            T& state1, T& state2) {
  g = choose(r.decays, g + r.weight_decay * p, g);
  if constexpr (method == Method::sgd) {
    p -= r.lr * g;
  } else if constexpr (method == Method::sgd_momentum) {
    T& velocity = state0;
    velocity = r.momentum * velocity + r.gain * g;
    p -= r.lr * choose(r.nesterov, g + r.momentum * velocity, velocity);
  } else if constexpr (method == Method::adagrad) {
    T& sum = state0;
    sum += g * g;
    p -= r.lr * g / (std::sqrt(sum) + r.eps);
  } else if constexpr (method == Method::adadelta) {
    T& square = state0;
    T& delta_square = state1;
    square = r.smoothing * square + r.square_gain * g * g;
    const T delta = std::sqrt((delta_square + r.eps) / (square + r.eps)) * g;
    delta_square = r.smoothing * delta_square + r.square_gain * delta * delta;
    p -= r.lr * delta;
  } else if constexpr (method == Method::adam || method == Method::amsgrad) {
    T& mean = state0;
    T& square = state1;
    mean += r.gain * (g - mean);
    square = r.smoothing * square + r.square_gain * g * g;
    if constexpr (method == Method::amsgrad) state2 = state2 > square ? state2 : square;
    const T root = std::sqrt(method == Method::amsgrad ? state2 : square);
    p = p * r.shrink - r.lr * mean / (root * r.root_scale + r.eps);
  } else {
    T& square = state0;
    square = r.smoothing * square + r.square_gain * g * g;
    T variance = square;
    if constexpr (method == Method::rmsprop_centered) {
      T& mean = state2;
      mean += r.square_gain * (g - mean);
      variance -= mean * mean;
    }
    T delta = g / (std::sqrt(variance) + r.eps);
    if constexpr (method != Method::rmsprop) delta = state1 = r.momentum * state1 + delta;
    p -= r.lr * delta;
  }
}

/// Calls `visitor.template operator()<method>()`.
template <class Visitor>
decltype(auto) dispatch_method(Method method, Visitor&& visitor) {
  // clang-format off
  switch (method) {
    case Method::sgd:              return visitor.template operator()<Method::sgd>();
    case Method::sgd_momentum:     return visitor.template operator()<Method::sgd_momentum>();
    case Method::adagrad:          return visitor.template operator()<Method::adagrad>();
    case Method::rmsprop:          return visitor.template operator()<Method::rmsprop>();
    case Method::rmsprop_momentum: return visitor.template operator()<Method::rmsprop_momentum>();
    case Method::rmsprop_centered: return visitor.template operator()<Method::rmsprop_centered>();
    case Method::adadelta:         return visitor.template operator()<Method::adadelta>();
    case Method::adam:             return visitor.template operator()<Method::adam>();
    default:                       return visitor.template operator()<Method::amsgrad>();
  }
  // clang-format on
}

}  // namespace spool::detail::optimizer

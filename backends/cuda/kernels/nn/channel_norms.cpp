// kernel::BatchNorm, kernel::PlanarBatchNorm and kernel::GroupNorm. Each pass sums the channels,
// turns the sums into Coefficients, and maps the elements by those.

#include <spool/backends/cuda/kernels/nn/channel_maps.h>
#include <spool/backends/cuda/runtime/registry.h>
#include <spool/backends/kernels/normalization.h>

#include <cmath>

namespace spool::detail::gpu {
namespace {

/// What a forward pass makes of a channel's statistics.
template <class T>
struct Normalizer {
  Normalizer(OpContext& context, const Operands& operands, double eps, int64_t sample_step)
      : coefficients(context, operands.out(1), sample_step),
        means(operands.out(1).as<T>()),
        rstds(operands.out(2).as<T>()),
        weight(WidensTo<T>::input(operands, 1)),
        bias(WidensTo<T>::input(operands, 2)),
        eps(static_cast<T>(eps)) {}

  SPOOL_DEVICE void set(int64_t at, int64_t channel, const Moments<T>& moments) const {
    means[at] = moments.mean;
    rstds[at] = moments.rstd(eps);
    coefficients.set(at, weight.get(channel, 1) * rstds[at], bias.get(channel));
  }

  Coefficients<T> coefficients;
  T *means, *rstds;
  WidensTo<T> weight, bias;
  T eps;
};

/// What a backward pass makes of the GradientSums.
template <class T>
struct InputGradient {
  InputGradient(OpContext& context, const Operands& operands, int64_t sample_step, int64_t count)
      : coefficients(context, operands.in(2), sample_step),
        rstds(operands.in(3).as<T>()),
        weight(WidensTo<T>::input(operands, 4)),
        count(static_cast<T>(count)) {}

  SPOOL_DEVICE Sums<T> weighted(int64_t channel, const Sums<T>& sums) const {
    const T factor = weight.get(channel, 1);
    return {sums.first * factor, sums.second * factor};
  }
  /// `sums` are weighted, and over all the `count` elements that share the statistics.
  SPOOL_DEVICE void set(int64_t at, int64_t channel, const Sums<T>& sums) const {
    const T rstd = rstds[at];
    coefficients.set(at, -sums.second / count * rstd * rstd, -sums.first / count * rstd,
                     weight.get(channel, 1) * rstd);
  }

  Coefficients<T> coefficients;
  const T* rstds;
  WidensTo<T> weight;
  T count;
};

template <class T>
struct BatchStatistics {
  using State = Moments<T>;

  Normalizer<T> normalizer;
  T momentum;
  WidensTo<T> running_mean, running_var;

  SPOOL_DEVICE void operator()(int64_t channel, const State& moments) const {
    normalizer.set(channel, channel, moments);
    const auto follow = [&](const WidensTo<T>& running, T value) {
      running.set(channel, (1 - momentum) * running.get(channel) + momentum * value);
    };
    follow(running_mean, moments.mean);
    follow(running_var, moments.unbiased_variance());
  }
};

template <class T>
struct RunningStatistics {
  Normalizer<T> normalizer;
  WidensTo<T> mean, variance;

  SPOOL_DEVICE void operator()(int64_t channel) const {
    normalizer.set(channel, channel, {1, mean.get(channel), 0, variance.get(channel)});
  }
};

template <class T>
struct BatchGradients {
  using State = Sums<T>;

  ParameterGradients<T> parameters;
  InputGradient<T> input;

  SPOOL_DEVICE void operator()(int64_t channel, const State& sums) const {
    parameters(channel, sums);
    input.set(channel, channel, input.weighted(channel, sums));
  }
};

/// For running statistics, which do not depend on x.
template <class T>
struct FixedGains {
  InputGradient<T> input;

  SPOOL_DEVICE void operator()(int64_t channel) const {
    input.coefficients.set(channel, 0, 0, input.weight.get(channel, 1) * input.rstds[channel]);
  }
};

template <class S, class T = Widened<S>>
void batch_norm_forward(OpContext& context, const kernel::BatchNorm& norm, const Channels& channels,
                        const Operands& operands) {
  using Vector = WidensTo<T>;
  const Normalizer<T> normalizer(context, operands, norm.eps, 0);
  if (norm.training) {
    merge_by_channel(context, channel_moments<S>(context, channels, operands.in()),
                     BatchStatistics<T>{normalizer, static_cast<T>(norm.momentum),
                                        Vector::output(operands, 3), Vector::output(operands, 4)});
  } else {
    launch_threads(
        context, channels.count,
        RunningStatistics<T>{normalizer, Vector::input(operands, 3), Vector::input(operands, 4)});
  }
  map_channels<S>(context, channels, normalizer.coefficients, operands.out(), nullptr,
                  operands.in().as<S>());
}

template <class S, class T = Widened<S>>
void batch_norm_backward(OpContext& context, const kernel::BatchNorm& norm,
                         const Channels& channels, const Operands& operands) {
  const ParameterGradients<T> parameters(operands);
  const InputGradient<T> input(context, operands, 0, channels.samples * channels.pixels);
  if (norm.training || parameters.are_wanted()) {
    const SavedStatistics<T> saved = {operands.in(2).as<T>(), input.rstds};
    merge_by_channel(context, sum_gradients<S>(context, channels, operands, saved),
                     BatchGradients<T>{parameters, input});
  }
  if (!operands.has_out(0)) return;
  if (!norm.training) launch_threads(context, channels.count, FixedGains<T>{input});
  map_channels<S>(context, channels, input.coefficients, operands.out(), operands.in(0).as<S>(),
                  norm.training ? operands.in(1).as<S>() : nullptr);
}

void batch_norm(OpContext& context, const kernel::BatchNorm& norm, const Channels& channels,
                const Operands& operands) {
  dispatch<FloatingTypes>(operands.op, operands.in().dtype, [&]<class S>() {
    const auto pass =
        norm.pass == kernel::Pass::forward ? batch_norm_forward<S> : batch_norm_backward<S>;
    pass(context, norm, channels, operands);
  });
}

/// A thread group for each group of channels in each sample. It merges `job.weighted(channel,
/// partial)` over them, and then calls `job.set(at, channel, state)` for each.
template <class State, class Job>
struct GroupMerge {
  Partials<State> partials;
  Divider groups, size;
  Job job;

  SPOOL_DEVICE void operator()(int64_t index, const ThreadGroup& group) const {
    const Divider::Result place = groups(index);
    const int64_t count = partials.channels.count;
    const int64_t first = place.remainder * size.divisor();
    const auto load = [&](int64_t i) {
      const Divider::Result part = size(i);
      const int64_t channel = first + part.remainder;
      const int64_t row = place.quotient * partials.parts + part.quotient;
      return job.weighted(channel, partials.states[row * count + channel]);
    };
    const auto merge = [](const State& a, const State& b) { return State::merge(a, b); };
    PerLane<State> states;
    for (const int lane : group.lanes()) {
      State state{};
      walk<2>({lane, partials.parts * size.divisor(), group.size()}, load,
              [&](int64_t, const State& partial) { state = merge(state, partial); });
      states[lane] = state;
    }
    const State total = group.combine(states, merge);
    for (const int lane : group.lanes()) {
      SPOOL_ROLLED
      for (int64_t channel = first + lane; channel < first + size.divisor();
           channel += group.size()) {
        job.set(place.quotient * count + channel, channel, total);
      }
    }
  }
};

template <class State, class Job>
void merge_by_group(OpContext& context, const Partials<State>& partials, int64_t groups,
                    const Job& job) {
  const int64_t size = partials.channels.count / groups;
  const Lines lines = {partials.channels.samples * groups, partials.parts * size};
  launch_groups(context, lines.count, layout_for(lines),
                GroupMerge<State, Job>{partials, Divider(groups), Divider(size), job});
}

template <class T>
struct GroupStatistics {
  Normalizer<T> normalizer;
  T* variances;

  SPOOL_DEVICE static Moments<T> weighted(int64_t /*channel*/, const Moments<T>& moments) {
    return moments;
  }
  SPOOL_DEVICE void set(int64_t at, int64_t channel, const Moments<T>& moments) const {
    normalizer.set(at, channel, moments);
    if (variances != nullptr) variances[at] = moments.unbiased_variance();
  }
};

template <class S, class T = Widened<S>>
void group_norm(OpContext& context, const kernel::GroupNorm& norm, const Channels& channels,
                const Operands& operands) {
  if (norm.pass == kernel::Pass::forward) {
    const Normalizer<T> normalizer(context, operands, norm.eps, channels.count);
    merge_by_group(context, channel_moments<S>(context, channels, operands.in()), norm.groups,
                   GroupStatistics<T>{normalizer, output_or_null<T>(operands, 3)});
    map_channels<S>(context, channels, normalizer.coefficients, operands.out(), nullptr,
                    operands.in().as<S>());
    return;
  }
  const SavedStatistics<T> saved = {operands.in(2).as<T>(), operands.in(3).as<T>(), channels.count};
  const Partials<Sums<T>> partials = sum_gradients<S>(context, channels, operands, saved);
  if (const ParameterGradients<T> parameters(operands); parameters.are_wanted()) {
    merge_by_channel(context, partials, parameters);
  }
  if (!operands.has_out(0)) return;
  const InputGradient<T> input(context, operands, channels.count,
                               channels.count / norm.groups * channels.pixels);
  merge_by_group(context, partials, norm.groups, input);
  map_channels<S>(context, channels, input.coefficients, operands.out(), operands.in(0).as<S>(),
                  operands.in(1).as<S>());
}

}  // namespace

void run(OpContext& context, const kernel::BatchNorm& norm, const Operands& operands) {
  const Shape& shape = operands.in().shape;
  batch_norm(context, norm, {1, shape[1], shape[0], true}, operands);
}

void run(OpContext& context, const kernel::PlanarBatchNorm& norm, const Operands& operands) {
  const Shape& shape = operands.in().shape;
  batch_norm(context, norm, {shape[0], shape[1], shape[2], false}, operands);
}

void run(OpContext& context, const kernel::GroupNorm& norm, const Operands& operands) {
  const Shape& shape = operands.in().shape;
  const int64_t pixels = shape[norm.channels_last ? 1 : 2];
  const Channels channels = {shape[0], shape[norm.channels_last ? 2 : 1], pixels,
                             norm.channels_last || pixels == 1};
  dispatch<FloatingTypes>(operands.op, operands.in().dtype,
                          [&]<class S>() { group_norm<S>(context, norm, channels, operands); });
}

const Registration<kernel::BatchNorm, run> batch_norm_registration;
const Registration<kernel::PlanarBatchNorm, run> planar_batch_norm_registration;
const Registration<kernel::GroupNorm, run> group_norm_registration;

}  // namespace spool::detail::gpu

#include <spool/backends/cpu/convolution/correlation.h>

#include <numeric>

namespace spool::detail::cpu {
namespace {

using Pass = kernel::Convolution::Pass;

/// In backward_data, taps that are a period apart reach the same phase, in the reverse order.
class TapClasses {
 public:
  TapClasses(const kernel::Slide& slide, Pass pass)
      : size_(slide.size),
        is_reversed_(pass == Pass::backward_data),
        period_(is_reversed_ ? slide.stride / std::gcd(slide.stride, slide.dilation) : 1) {}

  int64_t period() const { return period_; }
  /// In the class of `tap`, and in the classes before it.
  int64_t taps_with(int64_t tap) const { return ceil_div(size_ - tap % period_, period_); }
  int64_t taps_before(int64_t tap) const {
    return tap % period_ * (size_ / period_) + std::min(tap % period_, size_ % period_);
  }
  int64_t place_in_class(int64_t tap) const {
    return is_reversed_ ? taps_with(tap) - 1 - tap / period_ : tap;
  }

 private:
  int64_t size_;
  bool is_reversed_;
  int64_t period_;
};

std::vector<AxisPhase> phases_along(const kernel::Slide& slide, Pass pass, int64_t target_size) {
  if (pass != Pass::backward_data) {
    return {{target_size, 0, 1, -slide.padding, slide.stride, slide.dilation, slide.size, 0}};
  }
  const TapClasses classes(slide, pass);
  std::vector<AxisPhase> phases;
  for (int64_t first = 0; first < std::min(slide.stride, target_size); ++first) {
    AxisPhase phase = {ceil_div(target_size - first, slide.stride),
                       first,
                       slide.stride,
                       0,
                       1,
                       slide.dilation * classes.period() / slide.stride,
                       0,
                       0};
    for (int64_t tap = 0; tap < std::min(slide.size, classes.period()); ++tap) {
      const int64_t distance = first + slide.padding - tap * slide.dilation;
      if (distance % slide.stride != 0) continue;
      phase.taps = classes.taps_with(tap);
      phase.taps_before = classes.taps_before(tap);
      phase.first_source = distance / slide.stride - (phase.taps - 1) * phase.tap_step;
    }
    phases.push_back(phase);
  }
  return phases;
}

int64_t most_taps(const Correlation& correlation) {
  int64_t most = 1;
  for (const Phase& phase : correlation.phases) {
    most = std::max(most, phase.down.taps * phase.across.taps);
  }
  return most;
}

}  // namespace

std::vector<int64_t> packed_tap_order(const kernel::Convolution& kernel) {
  const TapClasses down(kernel.height, kernel.pass);
  const TapClasses across(kernel.width, kernel.pass);
  std::vector<int64_t> order;
  for (int64_t i = 0; i < kernel.height.size; ++i) {
    for (int64_t j = 0; j < kernel.width.size; ++j) {
      order.push_back(down.taps_before(i) * kernel.width.size +
                      down.taps_with(i) * across.taps_before(j) +
                      down.place_in_class(i) * across.taps_with(j) + across.place_in_class(j));
    }
  }
  return order;
}

Correlation::Correlation(const ConvolutionCall& call)
    : source(call.kernel.pass == Pass::backward_data ? *call.y : *call.x),
      target(call.kernel.pass == Pass::backward_data ? *call.x : *call.y),
      groups(call.kernel.groups) {
  const kernel::Convolution& kernel = call.kernel;
  const std::vector<AxisPhase> columns = phases_along(kernel.width, kernel.pass, target.width);
  for (const AxisPhase& down : phases_along(kernel.height, kernel.pass, target.height)) {
    for (const AxisPhase& across : columns) {
      phases.push_back(
          {down, across, down.taps_before * kernel.width.size + down.taps * across.taps_before});
    }
  }
}

Windows::Windows(const Correlation& correlation, int64_t capacity)
    : correlation_(correlation),
      capacity_(capacity),
      joins_taps_(correlation.groups == 1 && correlation.source.channels < 32 &&
                  correlation.phases[0].across.tap_step == 1),
      sources_(most_taps(correlation) * capacity),
      targets_(capacity),
      padding_(correlation.source.channels *
               (joins_taps_ ? most_taps(correlation) * (capacity + 1) : 1)) {}

void Windows::start(const Phase& phase) {
  size_ = 0;
  const int64_t channels = correlation_.source.channels;
  taps_in_run_ = joins_taps_ ? std::max<int64_t>(phase.across.taps, 1) : 1;
  runs_ = phase.down.taps * phase.across.taps / taps_in_run_;
  run_length_ = channels / correlation_.groups * taps_in_run_;
  next_copy_ = std::fill_n(padding_.data(), channels * taps_in_run_, 0.0F);
  phase_ = &phase;
}

const float* Windows::padded_copy(const float* row, int64_t first_column) {
  const int64_t channels = correlation_.source.channels;
  const Interval taps = steps_inside(first_column, 1, taps_in_run_, correlation_.source.width);
  if (taps.size() == 0) return padding_.data();
  float* copy = next_copy_;
  next_copy_ = std::fill_n(copy, run_length_, 0.0F);
  std::copy_n(row + (first_column + taps.begin) * channels, taps.size() * channels,
              copy + taps.begin * channels);
  return copy;
}

void Windows::add(const PixelRun& pixels) {
  const auto& [image, row, columns] = pixels;
  const Images& source = correlation_.source;
  const AxisPhase& down = phase_->down;
  const AxisPhase& across = phase_->across;
  const int64_t count = columns.size();
  const auto fill = [](auto** table, Interval places, float* first, int64_t step) {
#pragma omp simd
    for (int64_t i = 0; i < places.size(); ++i) table[places.begin + i] = first + i * step;
  };
  fill(&targets_[size_], {0, count},
       correlation_.target.at(image, down.target(row), across.target(columns.begin)),
       across.target_step * correlation_.target.channels);

  const int64_t runs_across = across.taps / taps_in_run_;
  for (int64_t j = 0; j < runs_across; ++j) {
    const int64_t first = across.source(columns.begin, j);
    const int64_t step = across.source_step;
    const Interval inside = steps_inside(first, step, count, source.width - taps_in_run_ + 1);
    for (int64_t i = 0; i < down.taps; ++i) {
      const float** table = run(i * runs_across + j) + size_;
      const int64_t source_row = down.source(row, i);
      if (source_row < 0 || source_row >= source.height) {
        fill(table, {0, count}, padding_.data(), 0);
        continue;
      }
      float* start = source.at(image, source_row, 0);
      for (const Interval edge : {Interval{0, inside.begin}, Interval{inside.end, count}}) {
        for (int64_t k = edge.begin; k < edge.end; ++k) {
          table[k] = padded_copy(start, first + k * step);
        }
      }
      if (inside.size() == 0) continue;
      fill(table, inside, start + (first + inside.begin * step) * source.channels,
           step * source.channels);
    }
  }
  size_ += count;
}

void Windows::add(Interval pixels) {
  for_each_run(phase_->down.count, phase_->across.count, pixels,
               [&](const PixelRun& run) { add(run); });
}

}  // namespace spool::detail::cpu

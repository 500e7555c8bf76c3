#include <spool/backends/cpu/fft/line_plan.h>
#include <spool/tensor/rounding.h>

#include <algorithm>
#include <cmath>

namespace spool::detail::cpu::fourier {
namespace {

/// The largest divisor of `length` that is not above its square root.
int64_t shorter_side(int64_t length) {
  auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(length)));
  while (length % side != 0) --side;
  return side;
}

}  // namespace

template <class T>
LinePlan<T>::LinePlan(int64_t length) : length_(length) {
  const int64_t lanes = loops<T>().lanes;
  const int64_t height = shorter_side(length);
  const int64_t width = length / height;
  // A large prime factor is best left to a block, if there are rows to fill it and it stays cached.
  if (!is_smooth(length) && (height < 8 || width > 16384)) {
    padded_ = std::make_unique<LinePlan>(chirp_.emplace(length).padded_length());
    return;
  }
  columns_.emplace(height);
  rows_.emplace(width);

  const int64_t blocks = ceil_div(width, lanes);
  block_twiddles_.resize(blocks * height);
  lane_twiddles_.resize(2 * lanes * height);
  parallel_for(height, grain_for(32 * blocks), [&](int64_t begin, int64_t end) {
    for (int64_t k = begin; k < end; ++k) {
      for (int64_t block = 0; block < blocks; ++block) {
        block_twiddles_[block * height + k] = root_of_unity<T>(block * lanes * k, length);
      }
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const Complex<T> root = root_of_unity<T>(lane * k % length, length);
        lane_twiddles_[2 * k * lanes + lane] = root.re;
        lane_twiddles_[(2 * k + 1) * lanes + lane] = root.im;
      }
    }
  });
}

template <class T>
int64_t LinePlan<T>::bytes() const {
  if (chirp_) return chirp_->bytes() + padded_->bytes();
  return columns_->bytes() + rows_->bytes() + bytes_in(block_twiddles_, lane_twiddles_);
}

template <class T>
void LinePlan<T>::transform(const Lines<T>& from, const Lines<T>& to) const {
  if (chirp_) return convolve(from, to);
  if (to.is_interleaved(1) && to.data != from.data) return run_four_steps(from, to.data, to);
  run_four_steps(from, Scratch<T>(2 * length_).data(), to);
}

template <class T>
void LinePlan<T>::run_four_steps(const Lines<T>& from, T* between, const Lines<T>& to) const {
  const Loops<T>& simd = loops<T>();
  const int64_t height = columns_->length();
  const int64_t width = rows_->length();

  const Lines<T> transposed = {.data = between, .line_stride = 2 * height};
  columns_->for_each_block(ceil_div(width, simd.lanes), [&](int64_t index, T* block) {
    const int64_t first = index * simd.lanes;
    const int64_t count = std::min(simd.lanes, width - first);
    simd.gather(from.as_columns(width).from_line(first), count, height, block);
    columns_->transform(block);
    simd.twiddle(block, columns_->order(), &block_twiddles_[index * height], lane_twiddles_.data(),
                 height);
    simd.scatter(block, columns_->order(), transposed.from_line(first), count, height);
  });

  rows_->for_each_block(ceil_div(height, simd.lanes), [&](int64_t index, T* block) {
    const int64_t first = index * simd.lanes;
    const int64_t count = std::min(simd.lanes, height - first);
    simd.gather(transposed.as_columns(height).from_line(first), count, width, block);
    rows_->transform(block);
    simd.scatter(block, rows_->order(), to.as_columns(height).from_line(first), count, width);
  });
}

template <class T>
void LinePlan<T>::convolve(const Lines<T>& from, const Lines<T>& to) const {
  const int64_t padded = chirp_->padded_length();
  const Scratch<T> memory(4 * padded);
  const Lines<T> signal = {memory.data()};
  const Lines<T> spectrum = signal.from_element(padded);
  multiply_line(from, chirp_->values.data(), signal, length_);
  std::fill(signal.from_element(length_).data, spectrum.data, T{0});
  padded_->transform(signal, spectrum.conjugated());
  multiply_line(spectrum, chirp_->spectrum.data(), spectrum, padded);
  padded_->transform(spectrum, signal.conjugated());
  multiply_line(signal, chirp_->values.data(), to, length_);
}

template class LinePlan<float>;
template class LinePlan<double>;

}  // namespace spool::detail::cpu::fourier

#include <spool/backends/cpu/fft/block_plan.h>

#include <algorithm>
#include <numeric>

namespace spool::detail::cpu::fourier {

template <class T>
BlockPlan<T>::BlockPlan(int64_t length) : length_(length) {
  if (!is_smooth(length)) {
    padded_ = std::make_unique<BlockPlan>(chirp_.emplace(length).padded_length());
    return;
  }
  const std::vector<int> radices = radices_of(length);
  factors_.reserve(std::accumulate(radices.begin(), radices.end(), length));
  order_.reserve(2 * length);
  order_.push_back(0);
  int64_t span = length;
  for (const int radix : radices) {
    span /= radix;
    const Complex<T>* roots = factors_.data() + factors_.size();
    passes_.push_back({radix, span, roots, roots + radix});
    for (int k = 0; k < radix; ++k) factors_.push_back(root_of_unity<T>(k, radix));
    for (int64_t j = 0; j < span; ++j) {
      for (int k = 1; k < radix; ++k) factors_.push_back(root_of_unity<T>(j * k, radix * span));
    }
    // This pass's digit is the next higher one of a bin, and the next lower one of its place.
    const auto known = static_cast<int64_t>(order_.size());
    for (int64_t bin = known; bin < radix * known; ++bin) {
      order_.push_back(static_cast<int32_t>(order_[bin - known] + span));
    }
  }
  order_.resize(2 * length);
  std::iota(order_.begin() + length, order_.end(), static_cast<int32_t>(length));
}

template <class T>
int64_t BlockPlan<T>::bytes() const {
  return chirp_ ? chirp_->bytes() + padded_->bytes() : bytes_in(passes_, factors_, order_);
}

template <class T>
void BlockPlan<T>::transform(T* block) const {
  if (chirp_) return convolve(block);
  if (length_ > 1) run_passes(block, 0);
}

/// Goes depth first until a piece fits the first-level cache.
template <class T>
void BlockPlan<T>::run_passes(T* block, size_t first) const {
  constexpr int64_t cached_values = 32768 / sizeof(T);
  const Loops<T>& simd = loops<T>();
  const Pass<T>& top = passes_[first];
  const int64_t piece_values = 2 * simd.lanes * top.span;
  simd.butterflies(top, block, 1);
  if (top.radix * piece_values > cached_values && top.span > 1) {
    for (int i = 0; i < top.radix; ++i) run_passes(block + i * piece_values, first + 1);
    return;
  }
  int64_t groups = top.radix;
  for (size_t i = first + 1; i < passes_.size(); groups *= passes_[i++].radix) {
    simd.butterflies(passes_[i], block, groups);
  }
}

template <class T>
void BlockPlan<T>::convolve(T* block) const {
  const Loops<T>& simd = loops<T>();
  const int64_t padded = padded_->length();
  T* const product = block + 2 * simd.lanes * padded;
  simd.multiply(block, nullptr, 1, chirp_->values.data(), block, length_);
  std::fill(block + 2 * simd.lanes * length_, product, T{0});
  padded_->transform(block);
  simd.multiply(block, padded_->order(), -1, chirp_->spectrum.data(), product, padded);
  padded_->transform(product);
  simd.multiply(product, padded_->order(), -1, chirp_->values.data(), block, length_);
}

template class BlockPlan<float>;
template class BlockPlan<double>;

}  // namespace spool::detail::cpu::fourier

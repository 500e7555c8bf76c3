#pragma once

#include <spool/backends/math/convolution_operands.h>

#include <algorithm>
#include <cstdint>

namespace spool::detail::cpu {

struct ConvolutionCall : ConvolutionOperands {
  kernel::Convolution kernel;
};

/// Copies `count` runs of `length`, each a stride after the last.
template <class T>
void copy_runs(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t count,
               int64_t length) {
  for (int64_t i = 0; i < count; ++i) {
    std::copy_n(from + i * from_stride, length, to + i * to_stride);
  }
}

/// For any call. It has nothing to set up, and suits few channels.
void convolve_directly(const char* op, const ConvolutionCall& call);

/// For float32. Each new shape costs milliseconds to set up. `op` is named in errors.
void convolve_with_onednn(const char* op, const ConvolutionCall& call);

}  // namespace spool::detail::cpu

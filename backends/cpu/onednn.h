#pragma once

// The calls into oneDNN. What differs between its versions 2.6 and 3 stays in this header.

#include <spool/backends/cpu/isa.h>
#include <spool/backends/cpu/threads/no_openmp.h>
#include <spool/tensor/fail.h>

#include <cstdint>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <tuple>

namespace spool::detail::cpu::onednn {

/// Row-major out = a b + beta * out, where no size is 0. Unlike the matmul primitive it has nothing
/// to create or cache, which would cost milliseconds for each new shape.
inline void sgemm(bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k,
                  const float* a, int64_t a_leading, const float* b, int64_t b_leading, float beta,
                  float* out, int64_t out_leading) {
  const NoOpenMP one_thread;
  const dnnl_status_t status = dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', m, n, k,
                                          1, a, a_leading, b, b_leading, beta, out, out_leading);
  if (status != dnnl_success) {
    fail("matmul: oneDNN failed with status {} on [{}, {}] times [{}, {}]",
         static_cast<int>(status), m, k, k, n);
  }
}

inline const dnnl::engine& engine() {
  static const auto& cpu = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return cpu;
}

/// With oneDNN's own scratchpad, a primitive may run only on the thread that made it.
inline dnnl::primitive_attr own_scratchpad() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

struct ConvolutionShape {
  dnnl::memory::desc x;
  dnnl::memory::desc weight;
  /// Empty if there is none.
  dnnl::memory::desc bias;
  dnnl::memory::desc y;
  dnnl::memory::dims stride;
  /// The gap between taps: 0 when they are dense.
  dnnl::memory::dims dilation;
  dnnl::memory::dims padding_before;
  dnnl::memory::dims padding_after;
};

/// Version 3 takes an op's arguments in the primitive's descriptor, and 2.6 in one of their own.
/// `hint` is the forward pass for a backward one.
template <class Primitive, class... Arguments, class... Hint>
typename Primitive::primitive_desc plan(const std::tuple<Arguments...>& arguments,
                                        const Hint&... hint) {
  return std::apply(
      [&](const Arguments&... each) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
        return {engine(), each..., hint..., own_scratchpad()};
#else
        return {typename Primitive::desc(each...), own_scratchpad(), engine(), hint...};
#endif
      },
      arguments);
}

inline auto convolution_forward(const ConvolutionShape& s) {
  return plan<dnnl::convolution_forward>(
      std::tuple(dnnl::prop_kind::forward_training, dnnl::algorithm::convolution_direct, s.x,
                 s.weight, s.bias, s.y, s.stride, s.dilation, s.padding_before, s.padding_after));
}

inline auto convolution_backward_data(const ConvolutionShape& s) {
  return plan<dnnl::convolution_backward_data>(
      std::tuple(dnnl::algorithm::convolution_direct, s.x, s.weight, s.y, s.stride, s.dilation,
                 s.padding_before, s.padding_after),
      convolution_forward(s));
}

inline auto convolution_backward_weights(const ConvolutionShape& s) {
  return plan<dnnl::convolution_backward_weights>(
      std::tuple(dnnl::algorithm::convolution_direct, s.x, s.weight, s.bias, s.y, s.stride,
                 s.dilation, s.padding_before, s.padding_after),
      convolution_forward(s));
}

inline bool has_bfloat16_instructions() {
  // Each of oneDNN's sets has the bits of those that it includes.
  constexpr auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  static const bool has = std::string_view(cpu_instruction_set()) == "avx512" &&
                          (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
  return has;
}

}  // namespace spool::detail::cpu::onednn

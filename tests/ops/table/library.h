#pragma once

// The op table and the benchmark are built twice, against spool and against libtorch. `lib` is the
// library in use, and EITHER(spool's spelling, libtorch's) picks where the two differ.

#include <cstdint>
#include <vector>

#ifdef BENCH_LIBTORCH

#include <torch/torch.h>

namespace lib = torch;
#define EITHER(in_spool, in_libtorch) in_libtorch

namespace table {

using Tensor = torch::Tensor;
using DType = torch::ScalarType;
using Options = torch::TensorOptions;
inline constexpr DType bool_ = torch::kBool;
inline constexpr DType uint8 = torch::kUInt8;
inline constexpr DType int64 = torch::kInt64;
inline constexpr DType float16 = torch::kFloat16;
inline constexpr DType bfloat16 = torch::kBFloat16;
inline constexpr DType float32 = torch::kFloat32;
inline constexpr DType float64 = torch::kFloat64;
inline constexpr DType complex64 = torch::kComplexFloat;
inline constexpr DType complex128 = torch::kComplexDouble;

inline bool is_floating(DType dtype) { return c10::isFloatingType(dtype); }
inline bool has_parts(DType dtype) { return c10::isComplexType(dtype); }
inline DType dtype_of(const Tensor& x) { return x.scalar_type(); }

/// libtorch has no default device, so what is made for it is put here.
inline torch::Device device = torch::kCPU;
inline Tensor placed(const Tensor& x) { return x.to(device); }
inline Options options_for(DType dtype) { return Options(dtype).device(device); }

}  // namespace table

#else

#include <spool/spool.h>

namespace lib = spool;
#define EITHER(in_spool, in_libtorch) in_spool

namespace table {

using spool::bfloat16;
using spool::bool_;
using spool::complex128;
using spool::complex64;
using spool::DType;
using spool::float16;
using spool::float32;
using spool::float64;
using spool::int64;
using spool::Tensor;
using spool::uint8;
using Options = spool::TensorOptions;

inline bool is_floating(DType dtype) { return spool::is_floating_point(dtype); }
inline bool has_parts(DType dtype) { return spool::is_complex(dtype); }
inline DType dtype_of(const Tensor& x) { return x.dtype(); }

inline Tensor placed(const Tensor& x) { return x; }
inline Options options_for(DType dtype) { return {dtype}; }

}  // namespace table

#endif

namespace table {

using Sizes = std::vector<int64_t>;
using Tensors = std::vector<Tensor>;

/// The gradient of `y`, seeded with `seed`, for each of `leaves`.
inline Tensors gradients(const Tensor& y, const Tensors& leaves, const Tensor& seed) {
  return EITHER(spool::grad(y, leaves, {.grad_outputs = {seed}}),
                torch::autograd::grad({y}, leaves, {seed}));
}

}  // namespace table

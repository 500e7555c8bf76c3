#pragma once

// Each case is written once and built twice, against spool and against libtorch. `lib` is the one
// in use, and the few spellings that differ are here.

#include <cstdint>
#include <vector>

#ifdef BENCH_LIBTORCH

#include <torch/torch.h>

namespace lib = torch;

namespace bench {

using Tensor = torch::Tensor;
using NoGrad = torch::NoGradGuard;
using Sgd = torch::optim::SGD;
inline constexpr auto uint8 = torch::kUInt8;
inline constexpr auto int64 = torch::kInt64;
inline constexpr auto float32 = torch::kFloat32;
inline constexpr auto float64 = torch::kFloat64;

inline Sgd make_sgd(const std::vector<Tensor>& parameters, double lr) {
  return Sgd(parameters, lr);
}
inline Tensor cross_entropy(const Tensor& logits, const Tensor& target) {
  return torch::cross_entropy_loss(logits, target);
}

}  // namespace bench

#else

#include <spool/spool.h>

namespace lib = spool;

namespace bench {

using spool::cross_entropy;
using spool::float32;
using spool::float64;
using spool::int64;
using spool::NoGrad;
using spool::Tensor;
using spool::uint8;
using Sgd = spool::optim::SGD;

inline Sgd make_sgd(const std::vector<Tensor>& parameters, double lr) {
  return Sgd(parameters, {.lr = lr});
}

}  // namespace bench

#endif

// The bundle runs these first, and stops if one fails that does not name cuDNN, cuSOLVER or cuFFT.

#include <spool/spool.h>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("smoke: a copy there and back") {
  const Tensor x = sample({1000});
  check_same(x.to(gpu), x);
}

TEST_CASE("smoke: a kernel, a reduction and their gradients") {
  const auto op = [](const Tensors& x) { return (x[0] * x[1]).sum(1); };
  check_against_cpu(op, {sample({7, 300}), sample({300})}, 1e-5, true);
}

TEST_CASE("smoke: a product through cuBLAS") {
  const auto op = [](const Tensors& x) { return matmul(x[0], x[1]); };
  check_against_cpu(op, {sample({33, 40}), sample({40, 24})}, 1e-5, true);
}

TEST_CASE("smoke: a convolution through cuDNN") {
  const auto op = [](const Tensors& x) { return conv2d(x[0], x[1]); };
  check_against_cpu(op, {sample({2, 4, 9, 9}), sample({8, 4, 3, 3})}, 1e-4, true);
}

TEST_CASE("smoke: singular values through cuSOLVER") {
  const auto op = [](const Tensors& x) { return linalg::svdvals(x[0]); };
  check_against_cpu(op, {sample({40, 36}, float64)}, 1e-10);
}

TEST_CASE("smoke: a transform through cuFFT") {
  const auto op = [](const Tensors& x) { return view_as_real(fft::rfft(x[0])); };
  check_against_cpu(op, {sample({3, 64})}, 1e-5);
}

#include <spool/spool.h>

#include "tests/backends/cuda/compare.h"
#include "tests/backends/cuda/measure.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("linear: the product adds the bias, and a pass does only where cuBLASLt declines") {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    // A matrix, one row, a batch that is no single matrix, and a single output.
    for (const auto& [shape, outputs] :
         {std::pair{Shape{5, 8}, 6}, {Shape{8}, 6}, {Shape{3, 4, 8}, 6}, {Shape{5, 8}, 1}}) {
      for (const int64_t start : {0, 1}) {
        const auto apply = [start, count = outputs](const Tensors& x) {
          return linear(x[0].ndim() == 3 ? x[0].transpose(0, 1) : x[0], x[1],
                        x[2].narrow(0, start, count));
        };
        const Tensors inputs = {sample(shape, dtype), sample({outputs, 8}, dtype),
                                sample({7}, dtype)};
        // The devices add up to 12 terms in different orders. Halves are added in float32.
        const int roundings = element_size(dtype) == 2 ? 4 : 24;
        check_against_cpu(apply, inputs, roundings * epsilon_of(dtype), true);

        const Tensors there = {inputs[0].to(gpu), inputs[1].to(gpu), inputs[2].to(gpu)};
        const bool declines = outputs == 1 || start * inputs[2].element_size() % 4 != 0;
        CHECK(work_of([&] { apply(there); }).launches == (declines && is_emulated() ? 1 : 0));
      }
    }
  }
}

TEST_CASE("linear: an 8-bit weight gives what its dequantized form does") {
  const auto check = [](int64_t rows, int64_t inputs, int64_t outputs, DType dtype) {
    INFO(rows, " by ", inputs, " to ", outputs, " in ", dtype);
    nn::Linear layer(inputs, outputs, rows != 3);
    nn::quantize(layer);
    nn::to(layer, dtype);
    const Tensor x = sample({rows, inputs}, dtype);
    const Tensor expected = linear(x.to(float64), layer.quantized.dequantize(float64),
                                   layer.bias.defined() ? layer.bias.to(float64) : Tensor());
    nn::to(layer, gpu);
    check_same(layer(x.to(gpu)).to(float64), expected, dtype == float32 ? 1e-5 : epsilon_of(dtype));
  };
  for (const DType dtype : {float16, bfloat16, float32}) {
    for (const int64_t rows : {1, 3, 8, 9}) {
      for (const int64_t inputs : {1, 77, 2112}) check(rows, inputs, 5, dtype);
    }
  }
  // The emulation widens this in two blocks.
  check(9, 2100, 520, float32);
}

TEST_CASE("linear: decoding reads an 8-bit weight once, 16 bytes at a time") {
  const NoGrad no_grad;
  nn::Linear layer(256, 64);
  nn::quantize(layer);
  nn::to(layer, gpu);
  const Tensor x = sample({1, 256}).to(gpu);
  CHECK(peak_bytes_of([&] { layer(x); }) < 256 * 64 / 8);
  if (!is_emulated()) return;
  const Work work = work_of([&] { layer(x); });
  CHECK(work.launches == 1);
  CHECK(work.wide_bytes >= 256 * 64);
}

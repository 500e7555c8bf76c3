// Sums through repeated indices. The emulation runs threads last first, so atomic adds would give
// other bits than the CPU's.

#include <spool/spool.h>

#include "tests/backends/cuda/compare.h"

using namespace spool;
using namespace spool::test;

TEST_CASE("scatter: floats are added in the order of their indices") {
  const Tensor index = sample({300}, int64).abs() % 20;
  for (const DType dtype : {float32, float64}) {
    INFO(dtype);
    const Tensors inputs = {sample({20, 5}, dtype), index, sample({300, 5}, dtype)};
    check_against_cpu([](const Tensors& x) { return index_add(x[0], 0, x[1], x[2]); }, inputs);
    check_against_cpu(
        [](const Tensors& x) {
          return scatter_add(x[0], 0, (x[1].unsqueeze(1) + (x[2] > 0)) % 20, x[2]);
        },
        inputs);
    check_against_cpu([](const Tensors& x) { return x[0][x[1]]; }, {inputs[0], index}, 0, true);
    check_against_cpu([](const Tensors& x) { return embedding(x[1], x[0]); }, {inputs[0], index}, 0,
                      true);
  }
}

TEST_CASE("scatter: long runs of one index are summed in blocks") {
  // Runs that start and end inside blocks and at their edges, with two levels of blocks.
  const Tensor lengths = tensor({1, 63, 64, 65, 3903, 4096, 9000, 0, 130});
  const Tensor sorted = repeat_interleave(arange(9), lengths, 0);
  const Tensor index = sorted[argsort(sample(sorted.shape()))];
  for (const DType dtype : {int16, float32, float64}) {
    INFO(dtype);
    const Tensor values = sample({index.size(0), 2}, int16).to(dtype);
    check_against_cpu([](const Tensors& x) { return index_add(x[0], 0, x[1], x[2]); },
                      {ones({9, 2}, {.dtype = dtype}), index, values});
  }
  // Added one at a time to 2^24, every 1 would be rounded away.
  const DeviceScope scope(gpu);
  const Tensor total =
      index_add(full({1}, 0x1p24), 0, zeros({1024}, {.dtype = int64}), ones({1024}));
  CHECK(total.item<double>() == 0x1p24 + 1024);
}

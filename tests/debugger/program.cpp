// check.cmake prints these variables in gdb. Each `// (gdb) EXPRESSION -> TEXT` is one check.

#include <spool/spool.h>
#include <spool/tensor/tensor_impl.h>

#include <csignal>
#include <cstdint>
#include <utility>
#include <vector>

namespace sp = spool;

// NOLINTBEGIN(clang-analyzer-deadcode.DeadStores)
int main() {
  const sp::Tensor matrix = sp::arange(6).to(sp::float32).reshape({2, 3});
  // (gdb) matrix -> Tensor float32 [2, 3] cpu = {0, 1, 2, 3, 4, 5}

  const sp::Tensor undefined;
  sp::Tensor moved_from = matrix;
  const sp::Tensor moved_to = std::move(moved_from);
  const sp::Tensor scalar = sp::full({}, 2.5, {.dtype = sp::float64});
  const sp::Tensor empty = sp::zeros({0, 3});
  const sp::Tensor many_axes = sp::ones({1, 1, 1, 1, 1, 1, 2});
  const sp::Tensor huge = sp::ones({1}).expand({1000000, 1000000});
  // (gdb) undefined -> Tensor (undefined)
  // (gdb) moved_from -> Tensor (undefined)
  // (gdb) scalar -> Tensor float64 [] cpu = {2.5}
  // (gdb) empty -> Tensor float32 [0, 3] cpu
  // (gdb) many_axes -> Tensor float32 [1, 1, 1, 1, 1, 1, 2] cpu = {1, 1}
  // (gdb) -elements 3 -- huge -> Tensor float32 [1000000, 1000000] cpu = {1, 1, 1...}

  const sp::Tensor transposed = matrix.t();
  const sp::Tensor column = matrix.select(1, 2);
  const sp::Tensor reversed = matrix[{sp::Slice(), sp::Slice({}, {}, -1)}];
  const sp::Tensor broadcast = column.unsqueeze(1).expand({2, 2});
  // (gdb) transposed -> Tensor float32 [3, 2] cpu = {0, 3, 1, 4, 2, 5}
  // (gdb) column -> Tensor float32 [2] cpu = {2, 5}
  // (gdb) reversed -> Tensor float32 [2, 3] cpu = {2, 1, 0, 5, 4, 3}
  // (gdb) broadcast -> Tensor float32 [2, 2] cpu = {2, 2, 5, 5}

  const sp::Tensor integers = sp::tensor({-100, 0, 7});
  const sp::Tensor reals = sp::tensor({-1.5, 0.25, 512.0});
  const sp::Tensor typed[] = {
      integers.to(sp::bool_), integers.to(sp::uint8), integers.to(sp::int8), integers.to(sp::int16),
      integers.to(sp::int32), integers.to(sp::int64), reals.to(sp::float16), reals.to(sp::bfloat16),
      reals.to(sp::float32),  reals.to(sp::float64)};
  // (gdb) typed[0] -> Tensor bool [3] cpu = {true, false, true}
  // (gdb) typed[1] -> Tensor uint8 [3] cpu = {156, 0, 7}
  // (gdb) typed[2] -> Tensor int8 [3] cpu = {-100, 0, 7}
  // (gdb) typed[3] -> Tensor int16 [3] cpu = {-100, 0, 7}
  // (gdb) typed[4] -> Tensor int32 [3] cpu = {-100, 0, 7}
  // (gdb) typed[5] -> Tensor int64 [3] cpu = {-100, 0, 7}
  // (gdb) typed[6] -> Tensor float16 [3] cpu = {-1.5, 0.25, 512}
  // (gdb) typed[7] -> Tensor bfloat16 [3] cpu = {-1.5, 0.25, 512}
  // (gdb) typed[8] -> Tensor float32 [3] cpu = {-1.5, 0.25, 512}
  // (gdb) typed[9] -> Tensor float64 [3] cpu = {-1.5, 0.25, 512}

  const sp::Tensor pairs = sp::complex(reals, -reals);
  // (gdb) pairs -> Tensor complex64 [3] cpu = {-1.5+1.5j, 0.25-0.25j, 512-512j}

  const sp::Tensor leaf = sp::ones({2}).requires_grad_();
  const sp::Tensor result = leaf * 2;
  const sp::Tensor written = sp::zeros({2});
  const sp::Tensor earlier_view = written.narrow(0, 0, 1);
  written.add_(leaf);
  // (gdb) leaf -> Tensor float32 [2] cpu requires_grad = {1, 1}
  // (gdb) result -> Tensor float32 [2] cpu requires_grad = {2, 2}
  // (gdb) earlier_view -> Tensor float32 [1] cpu requires_grad = {1}

  const sp::Tensor pending = sp::ones({1000, 1000}) * 2;
  const sp::Tensor computed = (sp::arange(1000000) * 2).narrow(0, 5, 2);
  computed.wait_to_read();
  sp::Tensor source = sp::ones({3});
  const sp::Tensor unread = source[sp::tensor({0})];
  // (gdb) pending -> Tensor float32 [1000, 1000] cpu (not computed yet)
  // (gdb) computed -> Tensor int64 [2] cpu = {10, 12}
  // (gdb) unread -> Tensor (a selection that has not been read)

  // Only its label says GPU, so that the test needs none.
  const sp::Tensor on_gpu = sp::zeros({2});
  sp::detail::impl_of(on_gpu).device = sp::Device::cuda(1);
  // (gdb) on_gpu -> Tensor float32 [2] cuda:1

  const std::vector<sp::Tensor> list = {scalar};
  const sp::Shape shape = {4, -1};
  const sp::Dims long_shape = many_axes.shape();
  // (gdb) list -> std::vector of length 1, capacity 1 = {Tensor float64 [] cpu = {2.5}}
  // (gdb) shape -> [4, -1]
  // (gdb) long_shape -> [1, 1, 1, 1, 1, 1, 2]

  // What a variable may hold before its constructor has run.
  static const uint64_t zeros[64] = {};
  const std::vector<int64_t> ones(64, -1);
  [[maybe_unused]] const void* const garbage[] = {zeros, ones.data()};
  [[maybe_unused]] const uintptr_t unmapped = 8;
  // (gdb) *(spool::Tensor*) &garbage[0] -> <invalid spool::Tensor: its fields are inconsistent>
  // (gdb) *(spool::Tensor*) &garbage[1] -> <invalid spool::Tensor: too many axes>
  // (gdb) *(spool::Shape*) garbage[1] -> <invalid spool::Shape: too many axes>
  // (gdb) *(spool::Tensor*) &unmapped -> <invalid spool::Tensor: no memory at ADDRESS>

  [[maybe_unused]] const sp::Tensor& reference = column;
  // (gdb) reference -> (const spool::Tensor &) @ADDRESS: Tensor float32 [2] cpu = {2, 5}
  std::raise(SIGTRAP);
}
// NOLINTEND(clang-analyzer-deadcode.DeadStores)

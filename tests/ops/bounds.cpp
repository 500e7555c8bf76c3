// Sanitizers do not see masked loads and stores, so these operands end at a guard page.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <sys/mman.h>
#include <unistd.h>

using namespace spool;

namespace {

template <class T>
Tensor before_guard_page(const Tensor& values) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t usable = (values.numel() * values.element_size() / page + 1) * page;
  void* memory =
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(memory != MAP_FAILED);
  T* end = static_cast<T*>(memory) + usable / sizeof(T);
  REQUIRE(mprotect(end, page, PROT_NONE) == 0);
  const Tensor guarded = from_blob(end - values.numel(), values.shape(),
                                   [=](void*) { munmap(memory, usable + page); });
  return guarded.copy_(values);
}

}  // namespace

TEST_CASE_TEMPLATE("kernels touch nothing past the last element", T, float, double) {
  manual_seed(0);
  for (const int64_t rows : {1, 7, 70}) {
    for (int64_t columns = 1; columns <= 35; ++columns) {
      CAPTURE(rows);
      CAPTURE(columns);
      const Tensor x = randn({rows, columns}, {dtype_of<T>});
      const Tensor guarded = before_guard_page<T>(x);
      CHECK(equal(softmax(guarded, 0), softmax(x, 0)));
      CHECK(equal(softmax(guarded, 1), softmax(x, 1)));
      CHECK(equal(matmul(guarded, guarded.t()), matmul(x, x.t())));
      const Tensor out = before_guard_page<T>(zeros({columns, columns}, {dtype_of<T>}));
      matmul_out(out, guarded.t(), guarded);
      CHECK(equal(out, matmul(x.t(), x)));
    }
  }
}

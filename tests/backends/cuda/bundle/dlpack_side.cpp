// spool's side of dlpack_check.py, which calls it through ctypes. A Tensor* is freed by `drop`.

#include <spool/dlpack.h>
#include <spool/spool.h>

#include <string>

using namespace spool;

namespace {

Device device = Device::cpu();
int64_t side_of_products = 1;
std::string error;

/// Keeps an exception's message for `last_error`. The CPU queues work only in an AsyncScope.
template <class Action>
auto guarded(Action action) -> decltype(action()) {
  error.clear();
  try {
    const DeviceScope scope(device);
    if (!device.is_cpu()) return action();
    const AsyncScope queued;
    return action();
  } catch (const std::exception& thrown) {
    error = thrown.what();
    return {};
  }
}

/// Exactly 1, after a long queue of products.
Tensor slow_one() {
  const Shape shape = {side_of_products, side_of_products};
  const Tensor mean = full(shape, 1.0 / static_cast<double>(side_of_products));
  Tensor x = ones(shape);
  for (int i = 0; i < 20; ++i) x = matmul(x, mean);
  return x[0][0];
}

}  // namespace

extern "C" {

/// `side` must be a power of two.
void configure(bool on_gpu, int64_t side) {
  device = on_gpu ? Device::cuda() : Device::cpu();
  side_of_products = side;
}

const char* last_error() { return error.c_str(); }

Tensor* filled(int64_t count, double value) {
  return guarded([&] { return new Tensor(full({count}, value)); });
}

Tensor* slowly_filled(int64_t count, double value) {
  return guarded([&] { return new Tensor(zeros({count}).add_(slow_one() * value)); });
}

Tensor* copied(const Tensor* x) {
  return guarded([&] { return new Tensor(x->clone()); });
}

Tensor* slowly_copied(const Tensor* x) {
  return guarded([&] { return new Tensor(*x * slow_one()); });
}

int64_t count_of(const Tensor* x, double value) {
  return guarded([&] { return (*x == value).sum().item<int64_t>(); });
}

DLManagedTensor* lend(const Tensor* x, void* stream) {
  return guarded([&] { return to_dlpack(*x, stream); });
}

Tensor* adopt(DLManagedTensor* managed, void* stream) {
  return guarded([&] { return new Tensor(from_dlpack(managed, stream)); });
}

void drop(const Tensor* x) { delete x; }

}  // extern "C"

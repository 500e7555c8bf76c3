// Random programs, which must give the same bits and the same errors with fusion on and off.

#include <doctest/doctest.h>

#include <array>
#include <optional>
#include <thread>

#include "tests/runtime/fusion.h"
#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;

namespace {

using Log = std::vector<std::string>;

/// Works on a few square tensors, and reads them as seldom as it can.
class Program {
 public:
  Program(uint64_t seed, int64_t side, Device device)
      : random_(seed), side_(side), scope_(device), mixes_dtypes_(seed % 3 == 0) {
    manual_seed(seed);
    for (Tensor& x : pool_) x = randn({side, side});
    pool_[1] = pool_[1].t();
    weight_ = randn({side, side}).requires_grad_();
    bias_ = randn({side}).requires_grad_();
    optimizer_.emplace(Tensors{weight_, bias_}, optim::SGDOptions{.lr = 1e-3});
  }

  Log run(int steps) {
    for (int step = 0; step < steps; ++step) {
      try {
        take_step();
      } catch (const Error& error) {
        log_.push_back(std::to_string(step) + ": " + error.what());
      }
    }
    for (const Tensor& x : pool_) kept_.push_back(x);
    for (const Tensor& x : {weight_, bias_, weight_.grad(), bias_.grad()}) kept_.push_back(x);
    while (!kept_.empty()) {
      std::swap(kept_.back(), kept_[below(std::ssize(kept_))]);
      if (kept_.back().defined()) log_.push_back(bits_of(kept_.back()));
      kept_.pop_back();
    }
    return log_;
  }

 private:
  int64_t below(int64_t count) { return random_.integer(0, count - 1); }
  Tensor& slot() { return pool_[below(std::ssize(pool_))]; }

  DType any_dtype() {
    constexpr DType dtypes[] = {float32, float32, float64, bfloat16, float16, int64,
                                int32,   int16,   int8,    uint8,    bool_};
    return mixes_dtypes_ ? dtypes[below(std::size(dtypes))] : float32;
  }

  /// A view that broadcasts to the square.
  Tensor view_of(const Tensor& x) {
    const int64_t at = below(side_);
    switch (below(16)) {
      case 0:
        return x.t();
      case 1:
        return x[at];
      case 2:
        return x[{Slice(), Slice(at, at + 1)}];
      case 3:
        return x[{at, at}];
      case 4:
        return x[Slice(none, none, -1)];
      case 5:
        return x[{Slice(), Slice(none, none, -1)}];
      case 6:
        return x.diagonal();
      case 7:
        return x.reshape({-1}).view({side_, side_});
      default:
        return x;
    }
  }

  Tensor unary(Tensor x) {
    switch (below(12)) {
      case 0:
        return tanh(std::move(x));
      case 1:
        return exp(-square(std::move(x)));
      case 2:
        return std::move(x) * 0.75;
      case 3:
        return 3 - std::move(x);
      case 4:
        return sqrt(abs(std::move(x)));
      case 5:
        return x.to(any_dtype());
      case 6:
        return clamp(std::move(x), 0, 2);
      case 7:
        return sin(std::move(x));
      case 8:
        return x.clone();
      case 9:
        return x.contiguous();
      case 10:
        return std::move(x) % 3;
      default:
        return relu(std::move(x));
    }
  }

  Tensor binary(Tensor a, Tensor b) {
    switch (below(9)) {
      case 0:
        return std::move(a) * std::move(b) * 0.5;
      case 1:
        return a - b;
      case 2:
        return maximum(std::move(a), b);
      case 3:
        return where(a > b, a, b * 2);
      case 4:
        return a / (abs(std::move(b)) + 1);
      case 5:
        return lerp(a, b, 0.25);
      case 6:
        // For integers this may divide by zero, which a GPU reports only later.
        return a.is_cuda() ? a + b : floor_divide(a, b).clamp(0, 9);
      default:
        return std::move(a) + std::move(b);
    }
  }

  /// Square, with `leaves` among its operands if there are any.
  Tensor expression(int depth, const Tensors& leaves = {}) {
    if (depth == 0) return leaves.empty() || below(2) == 0 ? slot() : leaves[0];
    Tensor first = expression(depth - 1, leaves);
    if (below(3) == 0) return unary(std::move(first));
    const Tensor second = !leaves.empty() && below(4) == 0
                              ? leaves[1]
                              : view_of(expression(static_cast<int>(below(depth)), leaves));
    return below(2) == 0 ? binary(std::move(first), second) : binary(second, std::move(first));
  }

  Tensor expression() { return expression(1 + static_cast<int>(below(4))); }

  Tensor reduced(const Tensor& x) {
    const int64_t dim = below(x.ndim());
    switch (below(8)) {
      case 0:
        return x.sum();
      case 1:
        return x.amax(dim);
      case 2:
        return x.argmin(dim);
      case 3:
        return x.to(float32).var(dim);
      case 4:
        return x.to(float64).var();
      case 5:
        return x.argmax();
      default:
        return x.sum(dim);
    }
  }

  void write() {
    Tensor target = slot();
    const Tensor value = expression().to(target.dtype());
    const Slice inner(1, none);
    const Slice outer(0, -1);
    switch (below(10)) {
      case 0:
        target.mul_(0.5).add_(view_of(value));
        break;
      case 1:
        target.t().sub_(value);
        break;
      case 2:
        maximum_out(target, value, view_of(target));
        break;
      case 3:
        target[{inner, outer}] = (value[{outer, inner}] + target[{outer, outer}]) * 0.5;
        break;
      case 4:
        target.copy_(value);
        break;
      case 5:
        target[value > 0] = 1;
        break;
      case 6:
        target[arange(side_ / 2) * 2] = value[0];
        break;
      case 7:
        target[below(side_)].fill_(1);
        break;
      case 8:
        target.add_(view_of(target));
        break;
      default:
        target.clamp_(0, 1);
    }
  }

  void use_pointer() {
    if (below(4) == 0 || !exposed_.defined()) {
      const Tensor x = slot();
      if (x.is_cuda() || x.dtype() != float32) return;
      exposed_ = x;
      pointer_ = static_cast<float*>(x.data_ptr());
    }
    if (below(3) == 0) slot() = expression() + from_blob(pointer_, {1});
    // Memory that the queue works on may be touched only after a wait.
    exposed_.data_ptr();
    *pointer_ += 1;
  }

  void train() {
    const Tensor y = expression(4, {weight_, bias_}) * weight_;
    if (below(2) == 0) kept_.push_back(y.detach());
    if (below(8) == 0) write();
    y.to(float32).mean().backward();
    if (below(2) == 0) slot() = tanh(weight_.grad());
    if (below(2) == 0) optimizer_->step();
    if (below(3) == 0) optimizer_->zero_grad();
  }

  void read_on_threads() {
    const Tensor shared = expression();
    const Tensor x = slot();
    Tensor results[2];
    std::thread other([&] { results[0] = (shared.sum(0) + x).to(float32) * 2; });
    results[1] = (shared * x).sum(1);
    shared.wait_to_read();
    other.join();
    kept_.insert(kept_.end(), {results[0], results[1]});
  }

  void take_step() {
    switch (below(20)) {
      case 0:
      case 1:
      case 2:
      case 3:
        return write();
      case 4:
      case 5:
        return kept_.push_back(reduced(view_of(expression()).unsqueeze(0).squeeze(0) + slot()));
      case 6:
        return kept_.push_back(reduced(square(slot().unsqueeze(1) - expression()[Slice(0, 3)])));
      case 7:
        return kept_.push_back(view_of(expression()));
      case 8:
        return use_pointer();
      case 9:
      case 10:
        return train();
      case 11:
        return below(4) == 0 ? wait_all() : slot().wait_to_read();
      case 12:
        return read_on_threads();
      case 13: {
        Tensor& source = slot();
        return kept_.push_back(source[expression() > 0]);
      }
      case 14: {
        // Only floats cannot fail on their values, which the queue would report later.
        if (mixes_dtypes_) return;
        const AsyncScope async;
        return write();
      }
      case 15: {
        const Tensor value =
            tanh(matmul(slot().to(float32)[{Slice(), Slice(0, 1)}], bias_.detach()[newaxis]));
        slot() = value.t();
        return;
      }
      default: {
        const Tensor value = expression();
        slot() = value;
      }
    }
  }

  Random random_;
  int64_t side_;
  DeviceScope scope_;
  bool mixes_dtypes_;
  std::array<Tensor, 5> pool_;
  Tensor weight_;
  Tensor bias_;
  std::optional<optim::SGD> optimizer_;
  Tensors kept_;
  Tensor exposed_;
  float* pointer_ = nullptr;
  Log log_;
};

void compare(uint64_t seed, int64_t side, int64_t fused_from) {
  CAPTURE(seed);
  CAPTURE(side);
  const auto run = [&](int64_t elements) {
    const FusionFrom fusion(elements);
    return Program(seed, side, test_device()).run(30);
  };
  const Log expected = run(FusionFrom::never);
  const int64_t before = memory_stats(test_device()).allocated_bytes;
  const Log got = run(fused_from);
  wait_all();
  CHECK(memory_stats(test_device()).allocated_bytes <= before);
  REQUIRE(got.size() == expected.size());
  for (size_t i = 0; i < got.size(); ++i) {
    CAPTURE(i);
    const bool is_same = got[i] == expected[i];
    REQUIRE(is_same);
  }
}

}  // namespace

TEST_CASE("on any device, fused programs give the same bits, layouts and errors") {
  const bool is_quick = runs_slowly || !test_device().is_cpu();
  for (int seed = 0; seed < (is_quick ? 40 : 400); ++seed) {
    compare(seed, seed % 8 == 7 && test_device().is_cpu() ? 65 + seed % 30 : 2 + seed % 19, 2);
  }
}

TEST_CASE("large fused programs give the same bits, layouts and errors") {
  for (int seed = 0; seed < (runs_slowly ? 2 : 12); ++seed) compare(seed, 256 + 29 * seed, 1 << 16);
}

// Saved tensors whose memory the user can reach without spool seeing it.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <utility>
#include <vector>

using namespace spool;
using Floats = std::vector<float>;

#define CHECK_OVERWRITTEN(loss) \
  CHECK_THROWS_WITH_AS((loss).backward(), doctest::Contains("was overwritten"), Error)

TEST_CASE("a saved tensor that is overwritten through its address is refused") {
  const Tensor x = tensor({1., 2., 3.}, {.requires_grad = true});
  Tensor loss;
  SUBCASE("a pointer taken before the op") {
    float* const elements = x.data_ptr<float>();
    loss = square(x).sum();
    loss.wait_to_read();
    std::swap(elements[0], elements[1]);
  }
  SUBCASE("an accessor taken after it, and another after the write") {
    loss = square(x).sum();
    x.accessor<float, 1>()[2] = 7;
    CHECK(x.accessor<float, 1>()[2] == 7);
  }
  SUBCASE("from_blob of its memory") {
    loss = square(x).sum();
    from_blob(x.data_ptr<float>(), {3}).neg_();
  }
  CHECK_OVERWRITTEN(loss);
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a borrowed buffer may be refilled once its graph has run, and not before") {
  Floats batch = {1, 2};
  const Tensor w = ones({2}, {.requires_grad = true});
  const Tensor first = dot(w, from_blob(std::as_const(batch).data(), {2}));
  from_blob(batch.data(), {2}).add_(1);
  const Tensor second = dot(w, from_blob(batch.data(), {2}));
  CHECK_OVERWRITTEN(first);
  second.backward();
  CHECK(w.grad().to_vector<float>() == Floats{2, 3});
}

TEST_CASE("reading through an address, or writing the old value, changes nothing") {
  const Tensor x = tensor({1., 2.}, {.requires_grad = true});
  const Tensor y = x * x;
  const Tensor loss = square(y).sum();
  CHECK(y.accessor<float, 1>()[1] == 4);
  x.data_ptr<float>()[0] = 1;
  (loss + square(y).sum()).backward();
  CHECK(x.grad().to_vector<float>() == Floats{8, 64});
}

TEST_CASE("each element of a borrowed view is watched, and nothing between them") {
  const Tensor w = ones({}, {.requires_grad = true});
  std::vector<uint8_t> memory(3 * 75);
  const auto views_of = [](const Tensor& x) {
    return std::vector{x,
                       x.t(),
                       x[{Slice(none, none, -1), Slice(1, none, 2)}],
                       x[1].expand({2, 75}),
                       x.narrow(1, 3, 70).unfold(1, 2, 1),
                       x[Slice(0, 0)]};
  };
  const auto views = views_of(from_blob(memory.data(), {3, 75}));
  const auto positions = views_of(arange(3 * 75).view({3, 75}));
  for (size_t v = 0; v < views.size(); ++v) {
    for (size_t at = 0; at < memory.size(); ++at) {
      INFO("view ", v, ", byte ", at);
      const Tensor loss = (views[v] * w).sum();
      ++memory[at];
      if ((positions[v] == static_cast<int64_t>(at)).any().item<bool>()) {
        CHECK_OVERWRITTEN(loss);
      } else {
        CHECK_NOTHROW(loss.backward());
      }
    }
  }
}

TEST_CASE("gradcheck leaves earlier graphs of its inputs able to run") {
  const Tensor x = tensor({1., 2.}, {.dtype = float64, .requires_grad = true});
  const Tensor loss = square(x).sum();
  CHECK(gradcheck([](const Tensor& x) { return sin(x); }, x).mismatches == 0);
  loss.backward();
  CHECK(x.grad().to_vector<float>() == Floats{2, 4});
}

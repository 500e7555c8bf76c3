// An error in backward names the ops of the forward pass that caused it.

#include <spool/tensor/errors/origin.h>
#include <tests/errors/support.h>

#include <functional>
#include <optional>

using namespace spool;
using test::contains;

namespace {

Tensor leaf() { return ones({2, 2}).requires_grad_(); }

/// Whether `what` says that `op` was called on this line.
bool gives_line(const std::string& what, const std::string& op, int line) {
  const size_t start = what.find("; " + op + " was called at ");
  if (start == std::string::npos) return false;
  const std::string site = what.substr(start, what.find(';', start + 1) - start);
  return site.ends_with("backward.cpp:" + std::to_string(line));
}

struct Write {
  const char* op;
  int line;
  std::function<void(Tensor&)> run;
};
#define WRITE(op, ...)                           \
  Write {                                        \
    op, __LINE__, [](Tensor& y) { __VA_ARGS__; } \
  }

}  // namespace

TEST_CASE("an overwritten value names the op that saved it and the op that wrote") {
  const Write writes[] = {
      WRITE("add_", y += 1),
      WRITE("exp_", y.t().exp_()),
      WRITE("copy_", y.copy_(ones({2, 2}))),
      WRITE("zero_", y[0].zero_()),
      WRITE("index_put_", y[0] = 3),
      WRITE("index_put_", y[y > 0] = 3),
      WRITE("mul_out", mul_out(y, ones({2, 2}), 2)),
      WRITE("sum_out", sum_out(y, ones({3, 2, 2}), 0)),
      WRITE("normal_", y.normal_()),
  };
  for (const bool in_scope : {false, true}) {
    for (const Write& write : writes) {
      std::optional<DetectNan> scope;
      if (in_scope) scope.emplace();
      Tensor y = ones({2, 2});
      const Tensor loss = linear(y, leaf()).sum();
      const int saved_at = __LINE__ - 1;
      write.run(y);
      const std::string what = WHAT(loss.backward());
      INFO(what);
      CHECK(what.ends_with("backward.cpp:" + std::to_string(__LINE__ - 2)));
      CHECK(contains(what, "that linear saved"));
      CHECK(contains(what, std::string("afterwards by ") + write.op + ";"));
      const bool has_lines = in_scope || detail::debug_is_requested();
      CHECK(gives_line(what, "linear", saved_at) == has_lines);
      CHECK(gives_line(what, write.op, write.line) == has_lines);
      CHECK(contains(what, "SPOOL_DEBUG=1") == !has_lines);
    }
  }
}

TEST_CASE("an optimiser's step is named as the write") {
  const DetectNan scope;
  const Tensor w = leaf();
  optim::SGD optimizer({w}, {.lr = 0.1});
  const Tensor loss = (w * w).sum();
  loss.backward({}, {.retain_graph = true});
  optimizer.step();
  const std::string what = WHAT(loss.backward());
  INFO(what);
  CHECK(gives_line(what, "step", __LINE__ - 3));
}

TEST_CASE("a later write outside the scope does not get the line of an earlier one") {
  Tensor y = ones({2, 2});
  const Tensor loss = (y * leaf()).sum();
  {
    const DetectNan scope;
    y += 1;
  }
  y.zero_();
  const std::string what = WHAT(loss.backward());
  CHECK(contains(what, "afterwards by zero_;"));
  CHECK(!contains(what, "add_"));
}

TEST_CASE("a write through a pointer names the op that saved the value") {
  const DetectNan scope;
  const Tensor y = ones({2, 2});
  const Tensor loss = (y * leaf()).sum();
  *y.data_ptr<float>() = 5;
  const std::string what = WHAT(loss.backward());
  CHECK(gives_line(what, "mul", __LINE__ - 3));
  CHECK(contains(what, "through a pointer"));
}

TEST_CASE("a gradient that is not finite gives the line of its op") {
  const Tensor outside = sqrt(leaf() * 0).sum();
  const DetectNan scope;
  const Tensor inside = sqrt(leaf() * 0).sum();
  CHECK(gives_line(WHAT(inside.backward()), "sqrt", __LINE__ - 1));
  CHECK(contains(WHAT(outside.backward()), "SPOOL_DEBUG=1") == !detail::debug_is_requested());
}

// The location at the end of a message: through layers, across threads and when rewrapped.

#include <spool/tensor/errors/origin.h>
#include <spool/tensor/fail.h>
#include <tests/errors/support.h>

#include <exception>
#include <future>
#include <thread>
#include <vector>

using namespace spool;
using test::contains;

namespace {

std::string at(int line) { return "locations.cpp:" + std::to_string(line); }

struct Block {
  Tensor operator()(const Tensor& x) const { return inner(x); }
  nn::Sequential inner;
};
constexpr int line_in_block = __LINE__ - 3;

/// The error of a thread on which none of this file's code runs.
std::exception_ptr error_without_user_frame() {
  const auto reshape_of = static_cast<Tensor (*)(const Tensor&, const Shape&)>(reshape);
  try {
    std::async(std::launch::async, reshape_of, ones({2}), Shape{3}).get();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace

TEST_CASE("a Sequential names the layer, by its path where they nest") {
  const Tensor x = ones({4});
  const nn::Sequential inner(nn::ReLU(), nn::Linear(3, 2));
  const std::string what = WHAT(inner(x));
  CHECK(what.ends_with(at(__LINE__ - 1)));
  CHECK(what.starts_with("Linear: "));
  CHECK(contains(what, "; in Sequential layer 1 (Linear); called at "));

  nn::Sequential outer;
  outer.push_back("head", inner);
  CHECK(contains(WHAT(outer(x)), "; in Sequential layer head.1 (Linear); "));

  const nn::Sequential blocks(nn::Tanh(), nn::Tanh(), Block{inner});
  CHECK(contains(WHAT(blocks(x)), "; in Sequential layer 1 (Linear) of layer 2 (Block); "));
  CHECK(WHAT(blocks(x)).ends_with(at(line_in_block)));
}

TEST_CASE("a lambda in a Sequential and a hook give their own lines") {
  const nn::Sequential net(nn::ReLU(), [](const Tensor& x) { return x.sum(7); });
  CHECK(WHAT(net(ones({2}))).ends_with(at(__LINE__ - 1)));

  const Tensor x = ones({}).requires_grad_();
  x.register_hook([](const Tensor& grad) { return grad.sum(7); });
  CHECK(WHAT((x * 2).backward()).ends_with(at(__LINE__ - 1)));
}

TEST_CASE("an Error of the user's own is left as it is") {
  CHECK(WHAT(throw Error("mine")) == "mine");
  CHECK(WHAT(throw OutOfMemory("mine")) == "mine");
}

TEST_CASE("message() has no location, and a rewrapped error has one") {
  try {
    ones({2}).reshape({3});
    FAIL("no error");
  } catch (const Error& error) {
    CHECK(!contains(error.message(), "locations.cpp"));
    const std::string what = WHAT(detail::fail("load: {}; try again", error.what()));
    CHECK(what.ends_with(at(__LINE__ - 1)));
    CHECK(what.starts_with(std::string("load: ") + error.message() + "; try again; called at "));
  }
}

TEST_CASE("OutOfMemory keeps its type through a Sequential and across threads") {
  const nn::Sequential net(nn::ReLU(), [](const Tensor&) { return empty({int64_t{1} << 58}); });
  CHECK_THROWS_WITH_AS(net(ones({1})), doctest::Contains("in Sequential layer 1"), OutOfMemory);
  const auto error = detail::with_origin(std::make_exception_ptr(OutOfMemory("full")), {"op"});
  CHECK_THROWS_WITH_AS(detail::rethrow_here(error), doctest::Contains("op: full"), OutOfMemory);
}

TEST_CASE("an error from another thread gets the line of its origin, or else of the wait") {
  const std::exception_ptr error = error_without_user_frame();
  CHECK(!contains(WHAT(std::rethrow_exception(error)), "; called "));
  CHECK(WHAT(detail::rethrow_here(error)).ends_with(at(__LINE__)));
  CHECK(WHAT(detail::rethrow_here(detail::with_origin(error, {"op"}))).ends_with(at(__LINE__)));

  const DetectNan records_lines;
  const detail::Origin origin = detail::current_origin("queued");
  const detail::CalledOp waiting("item");
  const std::string what = WHAT(detail::rethrow_here(detail::with_origin(error, origin)));
  CHECK(what.ends_with(at(__LINE__ - 3)));
  CHECK(what.starts_with("queued: "));
}

TEST_CASE("threads throw at once, and read one error at once") {
  const std::exception_ptr shared = error_without_user_frame();
  std::vector<std::string> own(8);
  std::vector<std::string> common(8);
  std::vector<std::thread> threads;
  threads.reserve(own.size());
  for (size_t i = 0; i < own.size(); ++i) {
    threads.emplace_back([&, i] {
      common[i] = WHAT(std::rethrow_exception(shared));
      own[i] = WHAT(ones({2}).sum(7));
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::string& what : own) CHECK(what.ends_with(at(__LINE__ - 4)));
  for (const std::string& what : common) CHECK(what.starts_with("reshape: "));
}

// The expected texts are what PyTorch prints, without its "torch." before a dtype.

#include <doctest/doctest.h>
#include <spool/fmt.h>
#include <spool/spool.h>

#include <cmath>
#include <iomanip>
#include <sstream>

namespace sp = spool;

TEST_CASE("the notation follows the values") {
  CHECK(to_string(sp::tensor(3.0)) == "tensor(3.)");
  CHECK(to_string(sp::tensor({1.5, -20.25, NAN, INFINITY})) ==
        "tensor([  1.5000, -20.2500,      nan,      inf])");
  CHECK(to_string(sp::tensor({0.0, 0.5, -10})) == "tensor([  0.0000,   0.5000, -10.0000])");
  CHECK(to_string(sp::tensor({1e-5, 1})) == "tensor([1.0000e-05, 1.0000e+00])");
  CHECK(to_string(sp::tensor({1.0, 5000})) == "tensor([1.0000e+00, 5.0000e+03])");
  CHECK(to_string(sp::tensor({true, false})) == "tensor([ True, False])");
}

TEST_CASE("rows align, long ones wrap and large tensors are summarised") {
  CHECK(to_string(sp::arange(8).reshape({2, 2, 2})) ==
        "tensor([[[0, 1],\n"
        "         [2, 3]],\n\n"
        "        [[4, 5],\n"
        "         [6, 7]]])");
  CHECK(to_string(sp::arange(30)) ==
        "tensor([ 0,  1,  2,  3,  4,  5,  6,  7,  8,  9, 10, 11, 12, 13, 14, 15, 16, 17,\n"
        "        18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29])");
  CHECK(to_string(sp::arange(2000).reshape({40, 50})) ==
        "tensor([[   0,    1,    2,  ...,   47,   48,   49],\n"
        "        [  50,   51,   52,  ...,   97,   98,   99],\n"
        "        [ 100,  101,  102,  ...,  147,  148,  149],\n"
        "        ...,\n"
        "        [1850, 1851, 1852,  ..., 1897, 1898, 1899],\n"
        "        [1900, 1901, 1902,  ..., 1947, 1948, 1949],\n"
        "        [1950, 1951, 1952,  ..., 1997, 1998, 1999]])");
}

TEST_CASE("size, dtype and autograd state are printed after the values") {
  CHECK(to_string(sp::zeros({0, 3})) == "tensor([], size=(0, 3))");
  CHECK(to_string(sp::ones({1}, {.dtype = sp::int8})) == "tensor([1], dtype=int8)");
  const sp::Tensor x = sp::ones({2}, {.requires_grad = true});
  CHECK(to_string(x) == "tensor([1., 1.], requires_grad=True)");
  CHECK(to_string(x * 2) == "tensor([2., 2.], grad_fn=<mul>)");
  CHECK(to_string(x.grad()) == "tensor(undefined)");
}

TEST_CASE("streams and fmt print tensors") {
  sp::Tensor x = sp::tensor({{0.5, 10.0}, {2.0, 3.0}});
  std::ostringstream stream;
  stream << x[0] << ' ' << x.shape() << ' ' << x.dtype() << ' ' << x.device();
  CHECK(stream.str() == "tensor([ 0.5000, 10.0000]) [2, 2] float32 cpu");
  CHECK(fmt::format("{} {} {} {}", x[0], x.shape(), x.dtype(), x.device()) == stream.str());
  CHECK(fmt::format("{:.2f}", x) == "tensor([[ 0.50, 10.00],\n        [ 2.00,  3.00]])");
  CHECK(fmt::format("{:.1f}", sp::arange(2)) == "tensor([0.0, 1.0])");
}

TEST_CASE("a stream's precision and notation apply") {
  const auto printed = [](const sp::Tensor& x, auto... manipulators) {
    std::ostringstream stream;
    (stream << ... << manipulators) << x;
    return stream.str();
  };
  const sp::Tensor x = sp::tensor({0.125, -10.0625});
  CHECK(printed(x) == "tensor([  0.1250, -10.0625])");
  CHECK(printed(x, std::setprecision(1)) == "tensor([  0.1, -10.1])");
  CHECK(printed(x, std::setprecision(8)) == "tensor([  0.12500000, -10.06250000])");
  CHECK(printed(x, std::fixed) == "tensor([  0.125000, -10.062500])");
  CHECK(printed(sp::ones({1}), std::fixed, std::setprecision(2)) == "tensor([1.00])");
  CHECK(printed(x, std::scientific, std::setprecision(2)) == "tensor([ 1.25e-01, -1.01e+01])");
  CHECK(printed(sp::tensor({1e-5, 1}), std::fixed, std::setprecision(5)) ==
        "tensor([0.00001, 1.00000])");
  CHECK(printed(sp::arange(2), std::setprecision(2)) == "tensor([0, 1])");
}

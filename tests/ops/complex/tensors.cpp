// Making, viewing, printing, multiplying and differentiating complex tensors.

#include "tests/ops/complex/support.h"

using namespace spool;
using namespace spool::test;

namespace {

/// The product by four real ones, in float64.
Tensor product_of_parts(const Tensor& a, const Tensor& b) {
  const Tensor x = a.to(complex128);
  const Tensor y = b.to(complex128);
  return complex(matmul(real(x), real(y)) - matmul(imag(x), imag(y)),
                 matmul(real(x), imag(y)) + matmul(imag(x), real(y)));
}

void check_derivatives(const FunctionOfMany& f, std::vector<Tensor> inputs) {
  for (Tensor& x : inputs) x = x.detach().requires_grad_();
  CHECK(gradcheck(f, inputs, {.raise_exception = false}));
  CHECK(gradgradcheck(f, inputs, {.raise_exception = false}));
}

}  // namespace

TEST_CASE("complex tensors are made from numbers, memory and random draws") {
  const TensorOptions like = {complex64, test_device()};
  CHECK(tensor({Z(1, 2), 3}).dtype() == complex64);
  CHECK(tensor({Z(1, 2), 3}).to_vector<Z>() == std::vector<Z>{{1, 2}, 3});
  CHECK(eye(2, like).to_vector<Z>() == std::vector<Z>{1, 0, 0, 1});
  CHECK(linspace(Z(0, 2), Z(1, 0), 3, like).to_vector<Z>() == std::vector<Z>{{0, 2}, {0.5, 1}, 1});
  std::complex<float> memory[] = {{1, 2}, {3, 4}};
  from_blob(memory, {2}).imag().neg_().wait_to_read();
  CHECK(memory[1] == std::complex<float>(3, -4));

  manual_seed(2);
  const Tensor normal = randn({40000}, like);
  CHECK(var(normal).item<double>() == doctest::Approx(1).epsilon(0.02));
  CHECK(abs(mean(normal * normal)).item<double>() < 0.03);
  CHECK(abs(mean(rand({40000}, like)) - Z(0.5, 0.5)).item<double>() < 0.01);
}

TEST_CASE("view_as_complex refuses memory that does not hold pairs") {
  const Tensor x = zeros({4, 3}, {.device = test_device()});
  CHECK_REFUSES(view_as_complex(x), "does not end in 2");
  CHECK_REFUSES(view_as_complex(x.narrow(1, 0, 2)), "strides");
  CHECK_REFUSES(view_as_complex(x.flatten().narrow(0, 1, 2)), "offset 1");
  CHECK_REFUSES(view_as_complex(x.view({6, 2}).to(int64)), "int64");
  CHECK(view_as_complex(x.view({6, 2}).narrow(0, 0, 0)).shape() == Shape(0));
}

TEST_CASE("complex tensors print as in PyTorch") {
  CHECK(to_string(tensor({Z(1, 2), Z(-3, -40)})) == "tensor([ 1.+2.j, -3.-40.j])");
  CHECK(to_string(tensor(Z(0.5, 1e-6), {complex128})) ==
        "tensor(0.5000+1.0000e-06j, dtype=complex128)");
  CHECK(to_string(ones({9}, {complex64})) ==
        "tensor([1.+0.j, 1.+0.j, 1.+0.j, 1.+0.j, 1.+0.j, 1.+0.j, 1.+0.j, 1.+0.j, 1.+0.j])");
  CHECK(to_string(ones({0}, {complex64})) == "tensor([], dtype=complex64)");
}

TEST_CASE("complex products are right for each way of multiplying") {
  manual_seed(3);
  const Shape sizes[] = {{70, 50, 60}, {1, 300, 1}, {2, 90, 80}, {80, 90, 1}, {3, 1, 4}};
  for (const Shape& size : sizes) {
    for (const int layout : {0, 1, 2, 3}) {
      const auto operand = [&](int64_t rows, int64_t columns, bool is_transposed) {
        return is_transposed ? random_complex({columns, rows}, complex64).t()
                             : random_complex({rows, columns}, complex64);
      };
      const Tensor a = operand(size[0], size[1], layout % 2 == 1);
      const Tensor b = operand(size[1], size[2], layout / 2 == 1);
      INFO(size, ", layout ", layout);
      CHECK(relative_error(matmul(a, b), product_of_parts(a, b)) < 1e-5);
    }
  }
  const Tensor a = random_complex({3, 1, 4, 5}).expand({3, 2, 4, 5});
  const Tensor b = random_complex({5, 6}).expand({2, 5, 6});
  CHECK(relative_error(matmul(a, b), product_of_parts(a, b)) < 1e-14);
  CHECK(equal(matmul(a.narrow(-1, 0, 0), b.narrow(1, 0, 0)), a.new_zeros({3, 2, 4, 6})));
  CHECK(matmul(a.narrow(2, 0, 0), b).shape() == Shape{3, 2, 0, 6});
  check_derivatives(
      [](const Tensors& x) {
        return matmul(x[0].expand({2, 2, 3}), x[1].expand({2, 3, 1}));
      },
      {random_complex({2, 3}), random_complex({3, 1})});
}

TEST_CASE("long complex sums and products are accurate") {
  manual_seed(4);
  const Tensor angles = rand({301, 333}, {float64, test_device()});
  const Tensor z = polar(ones_like(angles), angles);
  for (const Dims& dims : {Dims{0}, Dims{1}, Dims{0, 1}}) {
    CHECK(relative_error(sum(z.to(complex64), dims),
                         complex(sum(cos(angles), dims), sum(sin(angles), dims))) < 1e-6);
    CHECK(relative_error(prod(z, dims), exp(sum(angles, dims) * Z(0, 1))) < 1e-9);
  }
  for (const int64_t dim : {0, 1}) {
    CHECK(relative_error(cumprod(z, dim), exp(cumsum(angles, dim) * Z(0, 1))) < 1e-12);
  }
}

TEST_CASE("a complex product stays in range and does not drift") {
  const TensorOptions narrow_complex = {complex64, test_device()};
  const Tensor pair = tensor({Z(0, 2), Z(0, -0.5)}, narrow_complex);
  for (const int64_t repeats : {512, 4096, 10'003}) {
    const Tensor rows = tile(pair, {5, repeats});
    CHECK(prod(rows).item<Z>() == Z(1));
    CHECK(all(prod(rows, 1) == 1).item<bool>());
    CHECK(all(prod(rows.t().contiguous(), 0) == 1).item<bool>());
  }
  constexpr int count = 100'001;
  const Tensor turn = full({}, std::polar(1.0, 1e-3), narrow_complex);
  const Z expected = std::pow(turn.item<Z>(), count);
  CHECK(std::abs(prod(turn.expand({count})).item<Z>() - expected) < 1e-6);
}

TEST_CASE("no refusal asks for a complex tensor to be converted to a real dtype") {
  const Tensor z = random_complex({2});
  CHECK_REFUSES(view_as_complex(z), "take real()");
  CHECK_REFUSES(poisson(z), "take real()");
  CHECK_REFUSES(hann_window(4, {complex64}), "not a floating dtype");
}

TEST_CASE("writes through views between real and complex have the right derivatives") {
  manual_seed(5);
  const std::function<Tensor(Tensor, const Tensor&)> writes[] = {
      [](Tensor z, const Tensor& x) { return real(z).mul_(x), z; },
      [](Tensor z, const Tensor& x) { return imag(z.t())[1] = x, z; },
      [](Tensor z, const Tensor& x) {
        view_as_real(z).flatten().narrow(0, 1, 2).copy_(x);
        return z;
      },
      [](Tensor z, const Tensor& x) {
        imag(z)[tensor({1, 0})] = x;
        return z;
      },
      [](Tensor z, const Tensor& x) {
        Tensor earlier = imag(z);
        z[0] *= complex(x, x * x);
        return earlier;
      },
      [](Tensor z, const Tensor& x) {
        Tensor pairs = stack({x, x * x});
        const Tensor earlier = view_as_complex(pairs);
        view_as_complex(pairs).mul_(z[0]);
        pairs[0] *= x;
        return earlier + pairs;
      },
      [](Tensor z, const Tensor&) { return view_as_complex(view_as_real(z)[1]).exp_(), z; }};
  for (const auto& write : writes) {
    CAPTURE(&write - writes);
    check_derivatives([&](const Tensors& x) { return square(write(x[0].clone(), x[1])); },
                      {random_complex({2, 2}), real(random_complex({2})).clone()});
  }
}

TEST_CASE("gradients of complex tensors follow PyTorch's convention") {
  const Tensor z = full({}, Z(3, 4), {complex128, test_device(), true});
  const Tensor x = full({}, 2, {float32, test_device(), true});
  square(abs(z * x)).backward();
  CHECK(std::abs(z.grad().item<Z>() - Z(24, 32)) < 1e-12);
  CHECK(x.grad().item<float>() == 100);
  CHECK_REFUSES((z * x).backward(), "seed");
  CHECK_REFUSES(real(z).backward(z.detach()), "real seed");

  const FunctionOfOne cube = [](const Tensor& w) { return w * w * w; };
  const Tensor v = full_like(z, Z(0, 1));
  CHECK(jvp(cube, z, v).product.item<Z>() == Z(-72, -21));
  CHECK(vjp(cube, z, v).product.item<Z>() == Z(72, -21));
  CHECK_REFUSES(jacobian(cube, z), "view_as_real");
  const FunctionOfOne forgets_conjugate = [](const Tensor& w) {
    return record("twist", w.detach() * Z(0, 1), {w}, saved(),
                  [](const Tensor& grad) { return grad * Z(0, 1); });
  };
  CHECK_FALSE(gradcheck(forgets_conjugate, z, {.raise_exception = false}));
}

TEST_CASE("DetectNan sees both parts") {
  const Tensor z = full({2}, Z(0, INFINITY), {.device = test_device()});
  const DetectNan guard;
  CHECK_REFUSES(z - z.clone(), "sub: made a NaN");
}

TEST_CASE("pending real ops and complex ones see each other's writes") {
  const Tensor pairs = ones({40000, 2}, {.device = test_device()}) * 2;
  const Tensor z = view_as_complex(pairs);
  const Tensor before = pairs + 1;
  z.mul_(Z(0, 1));
  pairs.add_(1);
  CHECK(sum(z).item<Z>() == Z(-40000, 120000));
  CHECK(sum(before).item<float>() == 240000);
}

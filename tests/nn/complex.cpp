// Modules and optimisers with complex parameters.

#include "tests/ops/complex/support.h"

using namespace spool;
using namespace spool::test;

namespace {

/// Each part must move as a real parameter does, also once the state has been through a file.
template <class Method, class Options>
void check_steps(const Options& options) {
  const Tensor z = random_complex({3, 4}, complex64).t().requires_grad_();
  const Tensor pairs = view_as_real(z.detach()).clone().requires_grad_();
  Method on_complex({z}, options);
  Method on_real({pairs}, options);
  for (int step = 0; step < 3; ++step) {
    z.set_grad(random_complex({4, 3}, complex64));
    pairs.set_grad(view_as_real(z.grad()).clone());
    optim::clip_grad_norm({z}, 1);
    optim::clip_grad_norm({pairs}, 1);
    on_complex.step();
    on_real.step();
    on_complex.load_state_dict(deserialize(serialize(on_complex.state_dict())));
  }
  CHECK(relative_error(view_as_real(z), pairs) < 1e-6);
}

}  // namespace

TEST_CASE("optimisers treat each part of a complex parameter as a real one") {
  using namespace optim;
  manual_seed(1);
  check_steps<SGD>(SGDOptions{.lr = 0.1, .momentum = 0.9});
  check_steps<Adagrad>(AdagradOptions{.lr = 0.1, .initial_accumulator_value = 0.5});
  check_steps<AdamW>(AdamWOptions{.lr = 0.1, .amsgrad = true});
}

TEST_CASE("a module becomes complex, trains, and never loses its imaginary parts") {
  manual_seed(2);
  nn::Linear layer(3, 2);
  nn::to(layer, test_device(), complex64);
  const Tensor x = random_complex({16, 3}, complex64);
  const Tensor wanted = random_complex({2, 3}, complex64);
  optim::SGD sgd(nn::parameters(layer), {.lr = 0.5});
  for (int step = 0; step < 100; ++step) {
    sgd.zero_grad();
    mean(square(abs(layer(x) - linear(x, wanted)))).backward();
    sgd.step();
  }
  nn::to(layer, float64);
  CHECK(layer.weight.dtype() == complex128);
  CHECK(relative_error(layer.weight, wanted) < 1e-3);

  nn::Linear real_layer(3, 2);
  CHECK_REFUSES(nn::load_state_dict(real_layer, nn::state_dict(layer)), "complex in the state");
}

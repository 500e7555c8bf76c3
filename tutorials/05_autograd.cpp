// Chapter 5. Automatic differentiation
//
// While you compute, spool records each op on a tape. The backward pass applies the chain rule to
// each entry in reverse, and finds how the result depends on every input, for about the cost of the
// computation itself.

#include "support/book.h"

namespace {

void first_gradient() {
  section("The gradient of 2 dot(x, x)");
  say("Mark the tensor whose gradient you want, and compute as usual.");
  RUN(const sp::Tensor x = sp::arange(4.0).requires_grad_(true));
  RUN(const sp::Tensor y = 2 * sp::dot(x, x));
  SHOW(y).is(28);

  say("There is no gradient until backward runs. By calculus it should be 4 x.");
  SHOW(x.grad().defined()).is(false);
  RUN(y.backward());
  SHOW(x.grad()).is({0, 4, 8, 12});

  section("Gradients add up");
  say("Another pass adds to the gradient that is there, which is how a loss with several parts "
      "gets its total. The gradient of a sum is all ones, so each element grows by 1.");
  RUN(x.sum().backward());
  SHOW(x.grad()).is({1, 5, 9, 13});

  say("To start afresh, clear it.");
  RUN(x.grad().zero_());
  RUN(x.sum().backward());
  SHOW(x.grad()).is({1, 1, 1, 1});
}

void several_outputs() {
  section("A result that is not a scalar");
  say("A vector has a gradient for each of its elements, so backward needs to know how to weigh "
      "them. Weights of 1 give the gradient of their sum.");
  RUN(const sp::Tensor x = sp::arange(4.0).requires_grad_(true));
  REFUSED((x * x).backward(), "backward");
  RUN((x * x).backward(sp::ones({4})));
  SHOW(x.grad()).is({0, 2, 4, 6});

  say("jacobian gives them all, a row for each output.");
  SHOW(sp::jacobian([](const sp::Tensor& v) { return v * v; }, sp::tensor({1.0, 3.0})))
      .is({{2, 0}, {0, 6}});
}

void detach() {
  section("Leaving something off the tape");
  say("detach gives the same values with no history, so they count as constants. Both results here "
      "equal x cubed, but the second has the gradient of a constant times x. (sp::grad returns the "
      "gradients, and leaves x.grad() as it is.)");
  RUN(const sp::Tensor x = sp::arange(4.0).requires_grad_(true));
  SHOW(sp::grad((x * x * x).sum(), {x})[0]).is({0, 3, 12, 27});
  SHOW(sp::grad(((x * x).detach() * x).sum(), {x})[0]).is({0, 1, 4, 9});

  say("Here are their tapes. A constant appears as _.");
  SHOW(sp::tape_to_string(x * x * x));
  SHOW(sp::tape_to_string((x * x).detach() * x));

  say("NoGrad stops all recording until the end of its scope.");
  RUN(const sp::NoGrad no_grad);
  SHOW((x * x).requires_grad()).is(false);
}

/// Newton's method, which takes more steps for some numbers than for others.
sp::Tensor square_root(const sp::Tensor& a) {
  sp::Tensor root = a;
  while ((root * root / a - 1).abs().item<double>() > 1e-6) root = (root + a / root) / 2;
  return root;
}

void control_flow() {
  section("Control flow");
  say("The tape holds what ran, so loops and branches are plain C++. square_root loops until its "
      "guess is good enough, and the gradient through all those guesses is that of a square root: "
      "one over twice the root.");
  RUN(const sp::Tensor a = sp::tensor(25.0, {.requires_grad = true}));
  RUN(const sp::Tensor root = square_root(a));
  RUN(root.backward());
  SHOW(root).is(5);
  SHOW(a.grad()).is(0.1);
}

void where_against_cond() {
  section("where against cond");
  say("where chooses element by element, between two tensors that have both been computed. cond "
      "makes one choice, between two functions, and runs only the chosen one.");
  RUN(const sp::Tensor X = sp::rand({512, 512}, {.requires_grad = true}));
  RUN(const sp::Tensor is_positive = X.sum() > 0);
  RUN(const auto cheap = [&] { return X.mean(); });
  RUN(const auto costly = [&] { return sp::matmul(X, X).mean(); });
  SHOW(sp::where(is_positive, cheap(), costly())).is(X.mean());
  SHOW(sp::cond(is_positive, cheap, costly)).is(X.mean());

  say("The answers agree. The times, for the value and its gradient, do not:");
  fmt::print("    where  {:7.3f} ms\n",
             book::milliseconds([&] { sp::where(is_positive, cheap(), costly()).backward(); }));
  fmt::print("    cond   {:7.3f} ms\n",
             book::milliseconds([&] { sp::cond(is_positive, cheap, costly).backward(); }));

  say("The branch that where does not choose is still differentiated, with a gradient of zero, and "
      "zero times NaN is NaN. So apply where to the input of a function such as sqrt, and not only "
      "to its result.");
  RUN(const sp::Tensor x = sp::tensor({-1.0, 4.0}, {.requires_grad = true}));
  SHOW(sp::grad(sp::where(x > 0, x.sqrt(), 0).sum(), {x})[0]).is({NAN, 0.25});
  SHOW(sp::grad(sp::where(x > 0, x, 0).sqrt().sum(), {x})[0]).is({0, 0.25});
}

void second_derivatives() {
  section("Second derivatives");
  say("With create_graph the backward pass is itself recorded, so a gradient has a gradient. From "
      "x cubed come 3 x squared and then 6 x.");
  RUN(const sp::Tensor x = sp::tensor({1.0, 2.0}, {.requires_grad = true}));
  RUN(const sp::Tensor slope = sp::grad(x.pow(3).sum(), {x}, {.create_graph = true})[0]);
  SHOW(slope).is({3, 12});
  SHOW(sp::grad(slope.sum(), {x})[0]).is({6, 12});

  say("hessian gives every second derivative, the mixed ones too.");
  SHOW(sp::hessian([](const sp::Tensor& v) { return v[0] * v[0] * v[1]; }, x)).is({{4, 2}, {2, 0}});
}

/// The cube root, for which spool has no op.
sp::Tensor cube_root(const sp::Tensor& x) {
  // The values may come from anywhere. These come from the C library, one at a time.
  std::vector<double> values = x.to_vector<double>();
  for (double& value : values) value = std::cbrt(value);
  const sp::Tensor y = sp::tensor(values).reshape(x.shape()).to(x.device(), x.dtype());

  // The rule turns the result's gradient into the input's. It also receives the saved tensors.
  const auto rule = [](const sp::Tensor& grad, const sp::Tensor& root) {
    return grad / (3 * root * root);
  };
  return sp::record("cube_root", y, {x}, sp::saved(y), rule);
}

void your_own_op() {
  section("Your own op");
  say("An op is a result and a rule for its gradient, joined by sp::record. spool's own ops are "
      "made that way. cube_root computes its values with the C library, and still mixes with other "
      "ops.");
  RUN(const sp::Tensor x = sp::tensor({-1.0, 8.0}, {.dtype = sp::float64, .requires_grad = true}));
  RUN(const sp::Tensor y = (12 * cube_root(x)).sum());
  SHOW(sp::tape_to_string(y));
  SHOW(sp::grad(y, {x})[0]).is({4, 1});

  say("A wrong rule trains badly without any error, so test each against finite differences. Since "
      "this one is written with ops, its second derivative comes for free.");
  SHOW(sp::gradcheck(cube_root, x).mismatches).is(0);
  SHOW(sp::gradgradcheck(cube_root, x).mismatches).is(0);
}

void chapter() {
  first_gradient();
  several_outputs();
  detach();
  control_flow();
  where_against_cond();
  second_derivatives();
  your_own_op();

  section("Exercises");
  exercise("Find the gradient of sin(x).sum() at ten points, and compare it with cos(x).");
  exercise(
      "Change the 3 in the rule of cube_root to 2, and call gradcheck on it. What does the error "
      "tell you?");
  exercise(
      "Write an op that rounds its input, but whose rule passes the gradient on unchanged. Why "
      "does gradcheck reject it?");
}

}  // namespace

int main(int argc, char** argv) { return book::run(argc, argv, chapter); }

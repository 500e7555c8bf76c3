// A user's program, in folders that are named as spool's are. Its argument says what each error's
// message must end with: the "line", the "function", or "nothing".

#include <spool/spool.h>

#include <cstdio>
#include <functional>
#include <string>
#include <string_view>

namespace sp = spool;

// These have external linkage, so that each keeps its symbol under any optimisation.
namespace user {

int expected_line = 0;
#define AT_THIS_LINE(expression) (user::expected_line = __LINE__, expression)

[[gnu::noinline]] void add() { AT_THIS_LINE(sp::ones({2}) + sp::ones({3})); }

[[gnu::noinline]] void read_item() { AT_THIS_LINE(sp::ones({2}).item<float>()); }

// The count is kept, or the call would be a jump that leaves no frame.
int64_t count = 0;
[[gnu::noinline]] void read_undefined() { AT_THIS_LINE(count = sp::Tensor().numel()); }

[[gnu::noinline]] void call_sequential() {
  const sp::nn::Sequential net(sp::nn::ReLU(), sp::nn::Linear(3, 2));
  AT_THIS_LINE(net(sp::ones({4})));
}

struct Layer {
  sp::Tensor operator()(const sp::Tensor& x) const { return AT_THIS_LINE(x.reshape({5}) + 1); }
};

[[gnu::noinline]] void call_own_layer() {
  const sp::nn::Sequential net{sp::nn::ReLU(), Layer()};
  net(sp::ones({4}));
}

[[gnu::noinline]] void call_through_std_function() {
  const std::function<sp::Tensor(const sp::Tensor&)> layer = sp::nn::Linear(3, 2);
  AT_THIS_LINE(layer(sp::ones({4})));
}

struct Rule {
  sp::Tensor operator()(const sp::Tensor& grad) const { return AT_THIS_LINE(grad.sum(3) + 1); }
};

[[gnu::noinline]] void call_own_rule() {
  const sp::Tensor x = sp::ones({}).requires_grad_();
  sp::record("own", x.detach() * 2, {x}, sp::saved(), Rule()).backward();
}

}  // namespace user

namespace {

bool ends_as_expected(std::string_view expected, void (*call)(), const std::string& function) {
  try {
    call();
  } catch (const sp::Error& error) {
    std::string text = error.message();
    if (expected == "line") {
      text = "spool/nn/program.cpp:" + std::to_string(user::expected_line);
    } else if (expected == "function") {
      text += "; called from " + function;
    }
    if (std::string_view(error.what()).ends_with(text)) return true;
    std::printf("\"%s\" does not end with \"%s\"\n", error.what(), text.c_str());
    return false;
  }
  std::printf("%s did not throw\n", function.c_str());
  return false;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view expected = argc > 1 ? argv[1] : "line";
  bool passed = ends_as_expected(expected, user::add, "user::add");
  passed &= ends_as_expected(expected, user::read_item, "user::read_item");
  passed &= ends_as_expected(expected, user::read_undefined, "user::read_undefined");
  passed &= ends_as_expected(expected, user::call_sequential, "user::call_sequential");
  passed &= ends_as_expected(expected, user::call_own_layer, "user::Layer::operator()");
  passed &= ends_as_expected(expected, user::call_through_std_function,
                             "user::call_through_std_function");
  passed &= ends_as_expected(expected, user::call_own_rule, "user::Rule::operator()");
  return passed ? 0 : 1;
}

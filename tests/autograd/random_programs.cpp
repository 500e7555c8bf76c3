// Random programs of views, in-place writes and ops. Each also runs as a rewrite that never writes
// to a tensor, and the two must agree in values and in first and second derivatives.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>
#include <spool/tensor/make.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "tests/support/array.h"
#include "tests/support/device.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;

namespace {

using Transform = std::function<Tensor(const Tensor&)>;

/// In the rewrite, a block of memory is a vector that each write replaces.
struct Block {
  Tensor elements;
  bool is_leaf = false;
};

struct Variable {
  Tensor actual;
  size_t block;
  /// Where in the block each element lies.
  Tensor positions;
};

/// `x` made to broadcast to `shape`, as a view of it where that is possible.
Tensor fitted(const Tensor& x, const Shape& shape) {
  if (detail::broadcasts_to(x.shape(), shape)) return x;
  const int64_t count = detail::checked_numel("fitted", shape);
  return x.numel() >= count ? x.flatten().narrow(0, 0, count).reshape(shape) : x.sum() / 8;
}

class Program {
 public:
  /// With `clones_saved` a program copies what the tape will save, so backward has no reason to
  /// refuse it.
  Program(uint64_t seed, bool clones_saved) : random_(seed), clones_saved_(clones_saved) {
    for (const Shape& shape : {Shape{3, 4}, Shape{2, 2, 3}, Shape{4}}) add_leaf(shape);
    for (int64_t steps = random_.integer(4, 24); steps > 0; --steps) {
      const int64_t kind = random_.integer(0, 9);
      kind < 4 ? add_view() : kind < 8 ? add_write() : add_op();
    }
  }

  const std::string& listing() const { return listing_; }

  std::string value_mismatch() const {
    for (size_t i = 0; i < variables_.size(); ++i) {
      const std::string problem = compare(variables_[i].actual, read(variables_[i]));
      if (!problem.empty()) return format_message("v{}: {}", i, problem);
    }
    return {};
  }

  std::string gradient_mismatch(int order) {
    Tensor loss = zeros({}, options());
    Tensor rewritten_loss = loss;
    for (const Variable& each : variables_) {
      if (random_.integer(0, 2) == 0 && &each != variables_.data()) continue;
      const Tensor weights = constant(each.actual.shape());
      loss = loss + (each.actual * weights).sum();
      rewritten_loss = rewritten_loss + (read(each) * weights).sum();
    }
    const Tensors got = derivatives(loss, leaves_, order);
    const Tensors expected = derivatives(rewritten_loss, rewritten_leaves_, order);
    for (size_t i = 0; i < got.size(); ++i) {
      const std::string problem = compare(got[i], expected[i]);
      if (!problem.empty()) return format_message("order {}, leaf {}: {}", order, i, problem);
    }
    return {};
  }

 private:
  static TensorOptions options() { return {float64, test_device()}; }

  static std::string compare(const Tensor& got, const Tensor& expected) {
    return difference(to_array(got), to_array(expected), {1e-9, 1});
  }

  static Tensors derivatives(const Tensor& loss, const Tensors& leaves, int order) {
    Tensors grads = grad(loss, leaves, {.create_graph = order > 1, .allow_unused = true});
    Tensor next = (leaves[0] * leaves[0]).sum();
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!grads[i].defined()) grads[i] = zeros_like(leaves[i]);
      if (order > 1) next = next + (grads[i] * grads[i]).sum();
    }
    return order > 1 ? derivatives(next, leaves, order - 1) : grads;
  }

  Array draw(const Shape& shape) {
    return generate(shape, [&](const Shape&) { return random_.uniform(-1, 1); });
  }

  Tensor constant(const Shape& shape) {
    constexpr Layout layouts[] = {Layout::contiguous, Layout::transposed, Layout::offset,
                                  Layout::stepped, Layout::reversed};
    return to_tensor(draw(shape), layouts[random_.integer(0, std::size(layouts) - 1)]);
  }

  Tensor read(const Variable& x) const {
    return blocks_[x.block]
        .elements.index_select(0, x.positions.flatten())
        .reshape(x.positions.shape());
  }

  void write(const Variable& x, const Tensor& values) {
    Tensor& elements = blocks_[x.block].elements;
    const std::vector<int64_t> positions = x.positions.to_vector<int64_t>();
    std::vector<int64_t> sources(elements.numel());
    std::iota(sources.begin(), sources.end(), 0);
    for (size_t i = 0; i < positions.size(); ++i) sources[positions[i]] = elements.numel() + i;
    elements = cat({elements, values.expand(x.positions.shape()).flatten()})
                   .index_select(0, tensor(sources, {.device = test_device()}));
  }

  void define(const std::string& text, const Tensor& actual, const Tensor& rewritten,
              bool is_leaf = false) {
    listing_ += format_message("\nv{} = {}", variables_.size(), text);
    blocks_.push_back({rewritten.flatten(), is_leaf});
    const Tensor positions = arange(actual.numel(), {.device = test_device()});
    variables_.push_back({actual, blocks_.size() - 1, positions.reshape(actual.shape())});
  }

  void add_leaf(const Shape& shape) {
    const Tensor leaf = constant(shape);
    rewritten_leaves_.push_back(leaf.clone().requires_grad_());
    leaves_.push_back(leaf.requires_grad_());
    define("leaf " + to_string(shape), leaf, rewritten_leaves_.back(), true);
    if (random_.integer(0, 2) > 0)
      return define("its clone", leaf.clone(), rewritten_leaves_.back());
    const Tensor plain = constant(shape);
    define("constant " + to_string(shape), plain, plain.clone());
  }

  size_t pick() { return random_.integer(0, std::ssize(variables_) - 1); }

  bool is_writable(const Variable& x) const {
    const std::vector<int64_t> positions = x.positions.to_vector<int64_t>();
    return !blocks_[x.block].is_leaf &&
           std::set(positions.begin(), positions.end()).size() == positions.size();
  }

  std::pair<std::string, Transform> choose_view(const Shape& shape) {
    const int64_t last = shape.size() - 1;
    const int64_t axis = random_.integer(0, std::max<int64_t>(last, 0));
    const int64_t other = random_.integer(0, std::max<int64_t>(last, 0));
    const int64_t size = shape.empty() ? 0 : shape[axis];
    const int64_t at = random_.integer(0, std::max<int64_t>(size - 1, 0));
    const auto named = [&](const char* name, Transform view) {
      return std::pair(format_message("{} with axis {}, other {}, at {}", name, axis, other, at),
                       std::move(view));
    };
    const auto sliced = [=](const Slice& slice) {
      std::vector<Index> index(axis, Slice());
      index.push_back(slice);
      return [index](const Tensor& x) { return x[index]; };
    };
    using X = const Tensor&;
    switch (random_.integer(size == 0 ? 8 : 0, 10)) {
      case 0:
        return named("select", [=](X x) { return x.select(axis, at); });
      case 1:
        return named("narrow",
                     [=](X x) { return x.narrow(axis, at, (size - at + other % 2) / 2); });
      case 2:
        return named("every other", sliced(Slice(at % 2, none, 2)));
      case 3:
        return named("backward", sliced(Slice(none, none, -1)));
      case 4:
        if (axis != other)
          return named("diagonal", [=](X x) { return x.diagonal(at % 2, axis, other); });
        [[fallthrough]];
      case 5:
        return named("transpose", [=](X x) { return x.transpose(axis, last - other); });
      case 6:
        return named("split", [=](X x) { return x.split(2, axis)[at / 2]; });
      case 7:
        return named("unfold", [=](X x) { return x.unfold(axis, at + 1, at + 1); });
      case 8:
        return named("flatten", [=](X x) { return x.flatten(); });
      case 9:
        return named("unsqueeze", [=](X x) { return x.unsqueeze(axis); });
      default:
        Shape wider = shape;
        wider.insert(0, 2);
        return named("expand", [=](X x) { return x.expand(wider); });
    }
  }

  void add_view() {
    const size_t i = pick();
    const Variable x = variables_[i];
    const auto [name, view] = choose_view(x.actual.shape());
    const std::string text = format_message("of v{}: {}", i, name);
    const Tensor result = view(x.actual);
    if (!detail::same_storage(result, x.actual)) return define(text, result, view(read(x)));
    listing_ += format_message("\nv{} = {}", variables_.size(), text);
    variables_.push_back({result, x.block, view(x.positions)});
  }

  Tensor to_save(const Tensor& x) const { return clones_saved_ ? x.clone() : x; }

  void add_op() {
    const size_t i = pick();
    const size_t j = pick();
    const int64_t kind = random_.integer(0, 4);
    const auto op = [&](const Tensor& a, const Tensor& any) {
      const Tensor b = fitted(any, a.shape());
      if (kind == 0) return a - b;
      if (kind == 1) return to_save(a) * to_save(b);
      if (kind == 2) return to_save(tanh(a + b));  // the sum donates its buffer
      if (kind == 3) return sin(to_save(a) * 2) + b;
      return stack({a, b.expand(a.shape())}).sum(0);
    };
    define(format_message("op {} of v{} and v{}", kind, i, j),
           op(variables_[i].actual, variables_[j].actual),
           op(read(variables_[i]), read(variables_[j])));
  }

  void add_write() {
    const size_t i = pick();
    const size_t j = pick();
    const Variable& target = variables_[i];
    if (!is_writable(target)) return;
    Tensor a = target.actual;
    const Shape shape = a.shape();
    const Tensor b = fitted(variables_[j].actual, shape);
    const Tensor old = read(target);
    const Tensor source = fitted(read(variables_[j]), shape);
    const Tensor mask = constant(shape) > 0;
    const auto done = [&](const char* name, const Tensor& values) {
      listing_ += format_message("\nwrite to v{} from v{}: {}", i, j, name);
      write(target, values);
    };
    switch (random_.integer(shape.empty() || shape[0] == 0 ? 1 : 0, clones_saved_ ? 8 : 9)) {
      case 0: {
        const Tensor rows = tensor({0, 0}, {.device = test_device()});
        a.index_put_({rows}, b.sum() / 8, true);
        const Tensor first = old.narrow(0, 0, 1) + source.sum() / 4;
        return done("index_put_", cat({first, old.narrow(0, 1, shape[0] - 1)}));
      }
      case 1:
        a.copy_(b);
        return done("copy_", source);
      case 2:
        a += b;
        return done("+=", old + source);
      case 3:
        a *= to_save(b);
        return done("*=", old * source);
      case 4:
        a.fill_(0.5);
        return done("fill_", full({}, 0.5, options()));
      case 5:
        a[mask] = b.expand(shape)[mask];
        return done("[mask] =", where(mask, source, old));
      case 6:
        a[mask] *= -0.5;
        return done("[mask] *=", where(mask, old * -0.5, old));
      case 7:
        sub_out(a, b, a);
        return done("sub_out", source - old);
      case 8:
        a.sin_();
        return done("sin_", sin(old));
      default:
        a.tanh_();
        return done("tanh_", tanh(old));
    }
  }

  Random random_;
  bool clones_saved_;
  std::vector<Block> blocks_;
  std::vector<Variable> variables_;
  Tensors leaves_;
  Tensors rewritten_leaves_;
  std::string listing_;
};

}  // namespace

TEST_CASE("random programs agree with their out-of-place rewrites") {
  for (uint64_t seed = 0; seed < (runs_slowly ? 200 : 1500); ++seed) {
    CAPTURE(seed);
    Program program(seed, true);
    INFO(program.listing());
    REQUIRE(program.value_mismatch() == "");
    REQUIRE(program.gradient_mismatch(seed % 3 == 0 ? 2 : 1) == "");
  }
}

TEST_CASE("random programs that overwrite saved values are right or are refused") {
  int right = 0;
  int refused = 0;
  constexpr int programs = runs_slowly ? 200 : 1000;
  for (uint64_t seed = 0; seed < programs; ++seed) {
    CAPTURE(seed);
    Program program(seed, false);
    INFO(program.listing());
    REQUIRE(program.value_mismatch() == "");
    try {
      REQUIRE(program.gradient_mismatch(seed % 3 == 0 ? 2 : 1) == "");
      ++right;
    } catch (const Error& error) {
      REQUIRE(doctest::String(error.what()) == doctest::Contains("overwritten"));
      ++refused;
    }
  }
  CHECK(right > programs / 10);
  CHECK(refused > programs / 10);
}

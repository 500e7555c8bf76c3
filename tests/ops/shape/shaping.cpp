#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <numeric>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

const std::vector<Sample> matrices = {{{3, 4}}, {{5, 2}}, {{1, 1}}, {{2, 3, 4}}, {{0, 3}}};
const std::vector<Sample> large_matrices = {{{131, 257}}};

int64_t modulo(int64_t i, int64_t n) { return (i % n + n) % n; }

Array cat_reference(const Arrays& pieces, int64_t axis) {
  Shape shape = pieces[0].shape;
  for (size_t i = 1; i < pieces.size(); ++i) shape[axis] += pieces[i].shape[axis];
  return generate(shape, [&](Shape index) {
    const Array* piece = pieces.data();
    while (index[axis] >= piece->shape[axis]) index[axis] -= (piece++)->shape[axis];
    return piece->at(index);
  });
}

Array tile_reference(Array x, Shape counts) {
  while (counts.size() < x.ndim()) counts.insert(0, 1);
  while (x.ndim() < counts.size()) x.shape.insert(0, 1);
  for (int64_t axis = 0; axis < x.ndim(); ++axis) counts[axis] *= x.shape[axis];
  return generate(counts, [&](Shape index) {
    for (int64_t axis = 0; axis < x.ndim(); ++axis) index[axis] %= x.shape[axis];
    return x.at(index);
  });
}

Line padded(const Line& line, int64_t before, int64_t after, PadMode mode) {
  const int64_t n = std::ssize(line);
  Line result;
  for (int64_t i = -before; i < n + after; ++i) {
    int64_t source = i;
    if (mode == PadMode::reflect) source = i < n ? std::abs(i) : 2 * (n - 1) - i;
    if (mode == PadMode::replicate) source = std::clamp<int64_t>(i, 0, n - 1);
    if (mode == PadMode::circular) source = modulo(i, n);
    result.push_back(source >= 0 && source < n ? line[source] : 1);
  }
  return result;
}

}  // namespace

OP_ROWS("cat") {
  check_row({.op = [](const Tensors& x) { return cat(x); },
             .reference = [](const Arrays& x) { return cat_reference(x, 0); },
             .samples = {{{3}}, {{2}, {1}, {4}}, {{2, 3}, {0, 3}, {1, 3}}, {{2, 0}, {1, 0}}},
             .large = {{{40000}, {1025}}},
             .ulps = 0,
             .out = [](const Tensor& out, const Tensors& x) { return cat_out(out, x); }});
  check_row({.op = [](const Tensors& x) { return cat(x, 1); },
             .reference = [](const Arrays& x) { return cat_reference(x, 1); },
             .samples = {{{2, 3}, {2, 1}}, {{2, 2, 2, 3}, {2, 3, 2, 3}}},
             .large = {{{131, 257}, {131, 2}}},
             .ulps = 0,
             .out = [](const Tensor& out, const Tensors& x) { return cat_out(out, x, 1); }});
}

OP_ROWS("cat of random pieces") {
  check_drawn_rows([](Sampler& sampler) -> Row {
    Sample pieces(sampler.size(2, 9));
    const Shape shape = sampler.shape(sampler.integer(1, 4), sampler.elements() / 2);
    const int64_t dim = sampler.integer(0, shape.size() - 1);
    for (Shape& piece : pieces) {
      piece = shape;
      piece[dim] = sampler.size(1, shape[dim]);
    }
    return {.op = [=](const Tensors& x) { return cat(x, dim); },
            .reference = [=](const Arrays& x) { return cat_reference(x, dim); },
            .samples = {pieces},
            .ulps = 0,
            .out = [=](const Tensor& out, const Tensors& x) { return cat_out(out, x, dim); },
            .options = format_message("dim {}", dim)};
  });
}

OP_ROWS("stack") {
  for (const int64_t dim : {0, -1}) {
    check_row({.op = [=](const Tensors& x) { return stack(x, dim); },
               .reference =
                   [=](Arrays x) {
                     const int64_t axis = dim == 0 ? 0 : x[0].ndim();
                     for (Array& piece : x) piece.shape.insert(axis, 1);
                     return cat_reference(x, axis);
                   },
               .samples = {{{}, {}}, {{3}}, {{2, 3}, {2, 3}, {2, 3}}, {{0}, {0}}},
               .large = {{{33000}, {33000}}},
               .ulps = 0,
               .out = [=](const Tensor& out, const Tensors& x) { return stack_out(out, x, dim); }});
  }
}

TEST_CASE("cat_out onto its own pieces reads them first") {
  const Tensor x = arange(6, {.device = test_device()});
  cat_out(x, {x[Slice(4)], x[Slice(0, 4)]});
  CHECK(x.to_vector<int>() == std::vector{4, 5, 0, 1, 2, 3});
}

TEST_CASE("cat preserves a channels-last layout") {
  const Tensor image = to_tensor(filled({2, 3, 4, 5}, 1), Layout::channels_last);
  CHECK(cat({image, image}, 1).strides() == Shape{120, 1, 30, 6});
  CHECK(cat({image, image.contiguous()}, 1).is_contiguous());
}

TEST_CASE("many short rows are joined and padded as their transposes are") {
  for (const DType dtype : {uint8, bfloat16, float32, int64}) {
    CAPTURE(dtype);
    const Tensor x = randint(0, 100, {3, 1501, 8}, {dtype, test_device()});
    const Tensors columns = x.unbind(2);
    for (const int count : {2, 3, 4, 7, 8}) {
      CHECK(equal(stack(Tensors(columns.begin(), columns.begin() + count), 2),
                  x.narrow(2, 0, count)));
    }
    CHECK(equal(cat(x.split({1, 0, 5, 2}, 2), 2), x));
    for (const PadMode mode :
         {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
      CHECK(equal(pad(x, {3, 1, 0, 2}, mode), pad(x.mT(), {0, 2, 3, 1}, mode).mT()));
      CHECK(equal(pad(x, {0, 2}, mode), pad(x.mT(), {0, 0, 0, 2}, mode).mT()));
    }
  }
}

OP_ROWS("repeat and tile") {
  for (const Shape& counts : {Shape{2, 1, 2}, Shape{1, 1, 1}, Shape{1, 0, 2}}) {
    check_row({.op = [&](const Tensors& x) { return repeat(x[0], counts); },
               .reference = [&](const Arrays& x) { return tile_reference(x[0], counts); },
               .samples = {{{}}, {{3}}, {{2, 1, 3}}, {{0, 2}}},
               .ulps = 0});
  }
  check_row({.op = [](const Tensors& x) { return tile(x[0], {3}); },
             .reference = [](const Arrays& x) { return tile_reference(x[0], {3}); },
             .samples = matrices,
             .large = {{{4001, 3}}},
             .ulps = 0});
}

OP_ROWS("repeat_interleave") {
  const auto interleaved = [](const Array& x, const std::vector<int64_t>& counts) {
    return map_lines(x, -1, [&](const Line& line) {
      Line result;
      for (size_t i = 0; i < line.size(); ++i)
        result.insert(result.end(), counts[i % counts.size()], line[i]);
      return result;
    });
  };
  check_row({.op = [](const Tensors& x) { return repeat_interleave(x[0], 2, -1); },
             .reference = [&](const Arrays& x) { return interleaved(x[0], {2}); },
             .samples = matrices,
             .large = large_matrices,
             .ulps = 0});
  const std::vector<int64_t> counts = {2, 0, 3};
  check_row({.op =
                 [&](const Tensors& x) {
                   return repeat_interleave(x[0], tensor(counts, {.device = test_device()}), -1);
                 },
             .reference = [&](const Arrays& x) { return interleaved(x[0], counts); },
             .samples = {{{3}}, {{2, 3}}, {{0, 3}}},
             .ulps = 0,
             .resizable = false});
}

OP_ROWS("flip") {
  const auto backward = [](const Line& line) { return Line(line.rbegin(), line.rend()); };
  check_row(
      {.op =
           [](const Tensors& x) {
             return flip(x[0], {0, -1});
           },
       .reference =
           [&](const Arrays& x) { return map_lines(map_lines(x[0], 0, backward), -1, backward); },
       .samples = matrices,
       .large = large_matrices,
       .ulps = 0});
}

OP_ROWS("roll") {
  const auto by = [](int64_t shift) {
    return [shift](Line line) {
      if (!line.empty())
        std::rotate(line.begin(), line.end() - modulo(shift, std::ssize(line)), line.end());
      return line;
    };
  };
  check_row({.op =
                 [](const Tensors& x) {
                   return roll(x[0], {1, -7}, {0, -1});
                 },
             .reference =
                 [&](const Arrays& x) { return map_lines(map_lines(x[0], 0, by(1)), -1, by(-7)); },
             .samples = matrices,
             .large = large_matrices,
             .ulps = 0});
  check_row({.op = [](const Tensors& x) { return roll(x[0], 5); },
             .reference =
                 [&](const Arrays& x) {
                   return Array{x[0].shape, by(5)(x[0].values)};
                 },
             .samples = matrices,
             .ulps = 0});
}

OP_ROWS("pad") {
  using enum PadMode;
  for (const PadMode mode : {constant, reflect, replicate, circular}) {
    CAPTURE(mode);
    const int64_t top = mode == circular ? 0 : -1;
    check_row({.op =
                   [=](const Tensors& x) {
                     return pad(x[0], {2, 1, top, 2}, mode, mode == constant);
                   },
               .reference =
                   [=](const Arrays& x) {
                     const Array wide = map_lines(
                         x[0], -1, [=](const Line& line) { return padded(line, 2, 1, mode); });
                     return map_lines(wide, -2,
                                      [=](const Line& line) { return padded(line, top, 2, mode); });
                   },
               .samples = {{{3, 3}}, {{2, 4, 5}}, {{0, 3, 3}}},
               .large = large_matrices,
               .ulps = 0});
  }
}

OP_ROWS("pad by random counts") {
  check_drawn_rows([](Sampler& sampler) -> Row {
    const Shape shape = sampler.shape(sampler.integer(1, 4), sampler.elements() / 2);
    const auto mode = static_cast<PadMode>(sampler.integer(0, 3));
    Shape counts;
    for (int64_t back = 1, axes = sampler.size(1, shape.size()); back <= axes; ++back) {
      const int64_t most = shape[shape.size() - back] - (mode == PadMode::reflect ? 1 : 0);
      for (int side = 0; side < 2; ++side) counts.push_back(sampler.size(1, most / 2 + 1) - 1);
    }
    return {
        .op = [=](const Tensors& x) { return pad(x[0], counts, mode, mode == PadMode::constant); },
        .reference =
            [=](Arrays x) {
              for (int64_t i = 0; i < counts.size(); i += 2) {
                x[0] = map_lines(x[0], -1 - i / 2, [&](const Line& line) {
                  return padded(line, counts[i], counts[i + 1], mode);
                });
              }
              return x[0];
            },
        .samples = {{shape}},
        .ulps = 0,
        .options = format_message("padding {}, mode {}", counts, static_cast<int>(mode))};
  });
}

OP_ROWS("tril and triu") {
  for (const int64_t diagonal : Shape{0, 1, -2, INT64_MAX, INT64_MIN}) {
    for (const bool lower : {true, false}) {
      check_row(
          {.op =
               [=](const Tensors& x) { return lower ? x[0].tril(diagonal) : x[0].triu(diagonal); },
           .reference =
               [=](const Arrays& x) {
                 return generate(x[0].shape, [&](const Shape& index) {
                   const int64_t above = index.back() - index[index.size() - 2];
                   return (lower ? above <= diagonal : above >= diagonal) ? x[0].at(index) : 0;
                 });
               },
           .samples = matrices,
           .large = diagonal == 1 ? large_matrices : std::vector<Sample>{},
           .special_values = true,
           .ulps = 0});
    }
  }
}

OP_ROWS("diag") {
  check_row({.op = [](const Tensors& x) { return diag(x[0], -1); },
             .reference =
                 [](const Arrays& x) {
                   const int64_t n = x[0].numel() + 1;
                   return generate({n, n}, [&](const Shape& index) {
                     return index[0] == index[1] + 1 ? x[0].values[index[1]] : 0;
                   });
                 },
             .samples = {{{3}}, {{1}}, {{0}}},
             .ulps = 0,
             .resizable = false});
  check_row({.op = [](const Tensors& x) { return diag(x[0], 1); },
             .reference =
                 [](const Arrays& x) {
                   return generate({std::min(x[0].size(0), x[0].size(1) - 1)}, [&](const Shape& i) {
                     return x[0].at({i[0], i[0] + 1});
                   });
                 },
             .samples = {{{3, 4}}, {{5, 3}}, {{1, 1}}},
             .ulps = 0});
}

OP_ROWS("trace") {
  check_row({.op = [](const Tensors& x) { return trace(x[0]); },
             .reference =
                 [](const Arrays& x) {
                   double total = 0;
                   for (int64_t i = 0; i < std::min(x[0].size(0), x[0].size(1)); ++i)
                     total += x[0].at({i, i});
                   return filled({}, total);
                 },
             .samples = {{{3, 4}}, {{5, 2}}, {{0, 3}}},
             .result = integers_to_int64});
}

OP_ROWS("meshgrid") {
  check_row({.op = [](const Tensors& x) { return stack(meshgrid(x, MeshgridIndexing::xy)); },
             .reference =
                 [](const Arrays& x) {
                   return generate({2, x[1].numel(), x[0].numel()}, [&](const Shape& index) {
                     return x[index[0]].values[index[2 - index[0]]];
                   });
                 },
             .samples = {{{2}, {3}}, {{}, {2}}, {{0}, {2}}},
             .ulps = 0});
}

TEST_CASE("a shaping op that changes nothing still copies") {
  const Tensor x = ones({2, 3}, {.device = test_device()});
  for (const Tensor& y :
       {cat({x}), stack({x}), tile(x, {}), repeat(x, {1, 1}), repeat_interleave(x, 1), flip(x, {}),
        roll(x, 0), pad(x, {0, 0}), pad(x, {0, 0}, PadMode::reflect), triu(x, -9), diag(x)}) {
    y.zero_();
    CHECK(x.to_vector<int>() == std::vector(6, 1));
  }
}

TEST_CASE("shaping ops say what is wrong") {
  const Tensor x = ones({2, 3}, {.device = test_device()});
  CHECK_THROWS_WITH_AS(cat({}), Contains("the list is empty"), Error);
  CHECK_THROWS_WITH_AS(cat({x, x.t()}), Contains("[2, 3] and tensor 1 has [3, 2]"), Error);
  CHECK_THROWS_WITH_AS(cat({x[0][0]}), Contains("use stack"), Error);
  CHECK_THROWS_WITH_AS(stack({x, x[0]}), Contains("they must be equal"), Error);
  CHECK_THROWS_WITH_AS(repeat(x, {2}), Contains("use tile"), Error);
  CHECK_THROWS_WITH_AS(tile(x, {-1}), Contains("negative"), Error);
  CHECK_THROWS_WITH_AS(tile(x, {INT64_MAX}), Contains("overflows"), Error);
  CHECK_THROWS_WITH_AS(repeat_interleave(x, tensor({1, -1}), 0), Contains("negative"), Error);
  CHECK_THROWS_WITH_AS(roll(x, {1, 2}, {0}), Contains("a shift for each axis"), Error);
  CHECK_THROWS_WITH_AS(pad(x, {1}), Contains("a pair for each axis"), Error);
  CHECK_THROWS_WITH_AS(pad(x, {INT64_MAX, 1}), Contains("overflows"), Error);
  CHECK_THROWS_WITH_AS(pad(x, {-2, -2}), Contains("crop more than the 3"), Error);
  CHECK_THROWS_WITH_AS(pad(x, {3, 0}, PadMode::reflect), Contains("less than the size"), Error);
  CHECK_THROWS_WITH_AS(diag(x[0], INT64_MIN), Contains("overflows"), Error);
  CHECK_THROWS_WITH_AS(tril(x[0]), Contains("at least 2 axes"), Error);
}

TEST_CASE("a short row is copied to many") {
  for (const DType dtype : {uint8, float16, float32, int64}) {
    for (const int64_t columns : {2, 5, 31}) {
      const Tensor row = arange(2 * columns, {dtype, test_device()})[Slice(none, none, 2)];
      const Tensor copy = row.expand({9001, columns}).contiguous();
      CHECK(equal(copy.amin(0), row));
      CHECK(equal(copy.amax(0), row));
    }
  }
}

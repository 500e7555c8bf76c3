#include <doctest/doctest.h>
#include <spool/spool.h>
#include <spool/tensor/fail.h>

#include <numeric>

#include "tests/support/op_table.h"

using namespace spool;
using namespace spool::test;
using detail::format_message;
using doctest::Contains;

namespace {

using Ints = std::vector<int>;

/// Every indexed axis below has at least 3 positions.
const Input positions = {.low = 0, .high = 2, .dtype = int64};
const Input mask = {.low = 0, .high = 1, .dtype = bool_};

int64_t whole(double x) { return static_cast<int64_t>(x); }

/// x[0] with x[2] placed along `dim` by x[1], which has the shape of the part that is placed.
Array scattered(const Arrays& x, int64_t dim, bool accumulate) {
  Array result = x[0];
  for_each_index(x[1].shape, [&](const Shape& from) {
    Shape to = from;
    to[dim] = whole(x[1].at(from));
    result.at(to) = (accumulate ? result.at(to) : 0) + x[2].at(from);
  });
  return result;
}

Array gathered(const Arrays& x, int64_t dim) {
  return generate(x[1].shape, [&](Shape index) {
    index[dim] = whole(x[1].at(index));
    return x[0].at(index);
  });
}

Array selected(const Arrays& x, int64_t dim) {
  Shape shape = x[0].shape;
  shape[dim] = x[1].numel();
  return generate(shape, [&](Shape index) {
    index[dim] = whole(x[1].values[index[dim]]);
    return x[0].at(index);
  });
}

/// The operands of a scatter that does what a vector of indices along `dim` does.
Arrays with_index_spread(Arrays x, int64_t dim) {
  x[1] = generate(x[2].shape, [&](const Shape& index) { return x[1].values[index[dim]]; });
  return x;
}

Array added(const Arrays& x, int64_t dim) {
  return scattered(with_index_spread(x, dim), dim, true);
}

Array embedded(const Arrays& x) {
  Array rows = selected(x, 0);
  rows.shape = x[1].shape;
  rows.shape.push_back(x[0].size(1));
  return rows;
}

/// The subscript that applies `index` to axis `dim`.
std::vector<Index> along(int64_t dim, const Tensor& index) {
  std::vector<Index> indices(dim, Slice());
  indices.emplace_back(index);
  return indices;
}

/// A table and what is taken from it or put in it, whose shapes differ along `dim`. Either may be
/// far the longer, so that positions repeat thousands of times or not at all.
struct DrawnIndexing {
  DrawnIndexing(Sampler& sampler, int64_t rank, int64_t axis)
      : dim(axis), table(sampler.shape(rank)), part(table) {
    (sampler.chance(0.6) ? table : part)[dim] = sampler.size(1, table[dim]);
  }
  DrawnIndexing(Sampler& sampler, int64_t rank)
      : DrawnIndexing(sampler, rank, sampler.integer(0, rank - 1)) {}

  /// A row that lacks only its op and reference. Input 1 is the index.
  Row row(const char* op, const Sample& sample, Sampler& sampler) const {
    return {
        .samples = {sample},
        .inputs = {{}, {0, static_cast<double>(table[dim] - 1), sampler.one_of({int64, int32})}},
        .options = format_message("{}, dim {}", op, dim)};
  }

  int64_t dim;
  Shape table;
  Shape part;
};

Row taking_row(Sampler& sampler) {
  const DrawnIndexing at(sampler, sampler.integer(1, 4));
  const int64_t dim = at.dim;
  const bool gathers = sampler.chance(0.4);
  const bool subscripts = !gathers && sampler.chance(0.4);
  Row row = at.row(gathers      ? "gather"
                   : subscripts ? "x[ids]"
                                : "index_select",
                   {at.table, gathers ? at.part : at.part[dim]}, sampler);
  row.op = [=](const Tensors& x) {
    if (!subscripts) return gathers ? gather(x[0], dim, x[1]) : index_select(x[0], dim, x[1]);
    return x[0][along(dim, x[1])];
  };
  row.reference = [=](const Arrays& x) { return gathers ? gathered(x, dim) : selected(x, dim); };
  row.ulps = 0;
  return row;
}

Row adding_row(Sampler& sampler) {
  const DrawnIndexing at(sampler, sampler.integer(1, 4));
  const int64_t dim = at.dim;
  const bool scatters = sampler.chance(0.4);
  const bool puts = !scatters && sampler.chance(0.4);
  Row row = at.row(scatters ? "scatter_add"
                   : puts   ? "index_put_"
                            : "index_add",
                   {at.table, scatters ? at.part : at.part[dim], at.part}, sampler);
  row.in_place = [=](const Tensors& x) {
    if (!puts) return (scatters ? scatter_add_ : index_add_)(x[0], dim, x[1], x[2]);
    return x[0].index_put_(along(dim, x[1]), x[2], true);
  };
  row.op = [=, in_place = row.in_place](const Tensors& x) {
    if (puts) return in_place({x[0].clone(), x[1], x[2]});
    return (scatters ? scatter_add : index_add)(x[0], dim, x[1], x[2]);
  };
  row.reference = [=](const Arrays& x) {
    return scatters ? scattered(x, dim, true) : added(x, dim);
  };
  return row;
}

Row writing_row(Sampler& sampler) {
  DrawnIndexing at(sampler, sampler.integer(1, 4));
  const int64_t dim = at.dim;
  if (at.part[dim] > at.table[dim]) std::swap(at.part, at.table);
  const bool scatters = sampler.chance(0.4);
  Row row = at.row(scatters ? "scatter" : "index_put_",
                   {at.table, scatters ? at.part : at.part[dim], at.part}, sampler);
  // No position repeats along `dim`, so that the order of the writes does not matter.
  row.prepare = [=, order = sampler.permutation(at.table[dim])](Arrays& x) {
    x[1].values = generate(x[1].shape, [&](const Shape& i) {
                    return order[std::accumulate(i.begin(), i.end(), int64_t{0}) % order.size()];
                  }).values;
  };
  row.op = [=](const Tensors& x) {
    return scatters ? scatter(x[0], dim, x[1], x[2])
                    : x[0].clone().index_put_(along(dim, x[1]), x[2]);
  };
  row.reference = [=](const Arrays& x) {
    return scattered(scatters ? x : with_index_spread(x, dim), dim, false);
  };
  row.ulps = 0;
  return row;
}

Row embedding_row(Sampler& sampler) {
  const DrawnIndexing at(sampler, 2, 0);
  Row row =
      at.row("embedding", {at.table, sampler.shape(sampler.integer(1, 2), at.part[0])}, sampler);
  row.op = [](const Tensors& x) { return embedding(x[1], x[0]); };
  row.reference = embedded;
  row.ulps = 0;
  return row;
}

Tensor on_device(const detail::Literal& values) {
  return tensor(values, {.device = test_device()});
}

}  // namespace

OP_ROWS("index_select and index_add") {
  for (const int64_t dim : {0, 1}) {
    check_row({.op = [=](const Tensors& x) { return x[0].index_select(dim, x[1]); },
               .reference = [=](const Arrays& x) { return selected(x, dim); },
               .samples = {{{3, 4}, {5}}, {{3, 3, 2}, {}}, {{3, 3}, {0}}, {{3, 3, 0}, {2}}},
               .large = {{{131, 129}, {257}}},
               .inputs = {{}, {.low = 0, .high = 2, .dtype = int32}},
               .ulps = 0});

    check_row({.op = [=](const Tensors& x) { return index_add(x[0], dim, x[1], x[2]); },
               .reference = [=](const Arrays& x) { return added(x, dim); },
               .samples = {{{4, 4}, {4}, {4, 4}}, {{3, 3, 19}, {3}, {3, 3, 19}}},
               .large = {{{4, 4, 2053}, {4}, {4, 4, 2053}}},
               .inputs = {{}, positions},
               .in_place = [=](const Tensors& x) { return x[0].index_add_(dim, x[1], x[2]); }});
  }
}

TEST_CASE("index_select_out writes to any layout, and to its own input") {
  const Tensor x = arange(12.0).reshape({3, 4});
  const Tensor index = tensor({2, 0, 2});
  const Tensor expected = x.index_select(0, index);
  for (const Tensor& out : {empty({3, 4}), empty({4, 3}).t(), empty({3, 4}, {float64})}) {
    CHECK(index_select_out(out, x, 0, index).data_ptr() == out.data_ptr());
    CHECK(equal(out.to(float32), expected));
  }
  CHECK_THROWS_WITH_AS(index_select_out(empty({2, 4}), x, 0, index), Contains("shape"), Error);
  CHECK(equal(index_select_out(x, x, 0, index), expected));

  const Tensor leaf = ones({3}, {.requires_grad = true});
  index_select_out(empty({3}), leaf, 0, index).sum().backward();
  CHECK(leaf.grad().to_vector<int>() == Ints{1, 0, 2});
}

TEST_CASE("large selections and sums of rows are the same in either memory order") {
  manual_seed(0);
  for (const int64_t width : {5, 37, 1031}) {
    const int64_t count = 300000 / width;
    const Tensor index = randint(0, 7, {count});
    const Tensor values = randn({count, width});
    const auto by_columns = [](const Tensor& x) { return x.t().contiguous().t(); };

    const Tensor sums = zeros({7, width}).index_add_(0, index, values);
    CHECK(allclose(sums.to(float64), matmul(one_hot(index, 7).t().to(float64), values.to(float64)),
                   {.rtol = 1e-4, .atol = 1e-2}));
    CHECK(equal(zeros({width, 7}).t().index_add_(0, index, by_columns(values)), sums));
    CHECK(equal(sums.index_select(0, index), by_columns(sums).index_select(0, index)));
  }
}

TEST_CASE("columns are selected and summed like rows, wherever the threads' ranges end") {
  manual_seed(0);
  for (const Shape& shape : {Shape{1, 1, 71}, {1, 3, 71}, {1, 4, 71}, {1, 301, 71}, {2, 301, 71}}) {
    const Tensor x = randn(shape).narrow(2, 1, 67);
    const Tensor index = randint(0, 67, {131});
    const Tensor picked = x.index_select(2, index);
    CHECK(equal(picked.mT(), x.mT().contiguous().index_select(1, index)));
    CHECK(equal(index_add(x, 2, index, picked).mT(),
                index_add(x.mT().contiguous(), 1, index, picked.mT().contiguous())));
  }
}

OP_ROWS("gather and scatter_add") {
  for (const int64_t dim : {0, 1}) {
    check_row({.op = [=](const Tensors& x) { return x[0].gather(dim, x[1]); },
               .reference = [=](const Arrays& x) { return gathered(x, dim); },
               .samples = {{{3, 4}, {3, 4}}, {{4, 3, 2}, {2, 1, 2}}, {{3, 3}, {0, 2}}},
               .large = {{{131, 257}, {131, 255}}},
               .inputs = {{}, positions},
               .ulps = 0,
               .resizable = false});
    check_row(
        {.op = [=](const Tensors& x) { return scatter_add(x[0], dim, x[1], x[2]); },
         .reference = [=](const Arrays& x) { return scattered(x, dim, true); },
         .samples = {{{3, 4}, {3, 4}, {3, 4}}, {{4, 3}, {2, 2}, {3, 5}}, {{3, 3}, {0, 2}, {1, 2}}},
         .large = {{{3, 3, 4001}, {3, 3, 4001}, {3, 3, 4001}}},
         .inputs = {{}, positions},
         .in_place = [=](const Tensors& x) { return x[0].scatter_add_(dim, x[1], x[2]); },
         .resizable = false});
  }
}

OP_ROWS("scatter") {
  const auto make_distinct = [](Arrays& x) {
    x[1].values =
        generate(x[1].shape, [](const Shape& at) { return (at[0] + 2 * at[1]) % 3; }).values;
  };
  check_row({.op = [](const Tensors& x) { return scatter(x[0], 1, x[1], x[2]); },
             .reference = [](const Arrays& x) { return scattered(x, 1, false); },
             .samples = {{{2, 4}, {2, 3}, {2, 3}}, {{4, 3}, {2, 2}, {3, 5}}},
             .large = {{{11003, 4}, {11003, 3}, {11003, 3}}},
             .inputs = {{}, positions},
             .prepare = make_distinct,
             .ulps = 0,
             .in_place = [](const Tensors& x) { return x[0].scatter_(1, x[1], x[2]); },
             .resizable = false});
  CHECK(scatter(on_device({1, 2, 3}), 0, on_device({2, 0}), 9).to_vector<int>() == Ints{9, 2, 9});
  CHECK(scatter(tensor({1, 2}), 0, tensor({0, 0}), tensor({7, 8})).to_vector<int>() == Ints{8, 2});
}

OP_ROWS("taking, adding and writing by random indices") {
  check_drawn_rows(taking_row, 4);
  check_drawn_rows(adding_row, 4);
  check_drawn_rows(writing_row, 2);
  check_drawn_rows(embedding_row, 2);
}

TEST_CASE("scatter reads a source and an index that are its target as they were before") {
  const Tensor x = on_device({1, 2, 0});
  CHECK(x.scatter_(0, x, x).to_vector<int>() == Ints{0, 1, 2});
}

OP_ROWS("masked_select and nonzero") {
  const auto masked = [](const Arrays& x) {
    const Array values = map_elements(x, [](const double* each) { return each[0]; });
    Line chosen;
    for_each_index(values.shape, [&](const Shape& index) {
      if (x[1].at(index) != 0) chosen.push_back(values.at(index));
    });
    return Array{chosen.size(), chosen};
  };
  check_row({.op = [](const Tensors& x) { return masked_select(x[0], x[1]); },
             .reference = masked,
             .samples = {{{}, {}}, {{5, 9}, {5, 9}}, {{4}, {3, 4}}, {{3, 4}, {3, 1}}, {{0}, {0}}},
             .large = {{{100003}, {100003}}},
             .inputs = {{}, mask},
             .ulps = 0});

  const auto coordinates = [](const Arrays& x) {
    Array rows = {{0, x[0].ndim()}};
    for_each_index(x[0].shape, [&](const Shape& index) {
      if (x[0].at(index) == 0) return;
      ++rows.shape[0];
      rows.values.insert(rows.values.end(), index.begin(), index.end());
    });
    return rows;
  };
  check_row({.op = [](const Tensors& x) { return nonzero(x[0]); },
             .reference = coordinates,
             .samples = {{{}}, {{30}}, {{2, 3, 4}}, {{2, 0}}},
             .result = always_int64,
             .inputs = {{.low = 0, .high = 1}},
             .special_values = true,
             .derivatives = 0});
  Tensor sparse = zeros({300, 1001}, {bool_, test_device()});
  sparse[{0, 3}] = true;
  sparse[{299, 1000}] = true;
  CHECK(nonzero(sparse).to_vector<int>() == Ints{0, 3, 299, 1000});
}

OP_ROWS("one_hot") {
  check_row({.op = [](const Tensors& x) { return one_hot(x[0], 4); },
             .reference =
                 [](Arrays x) {
                   x[0].shape.push_back(1);
                   return map_elements({x[0], {4, {0, 1, 2, 3}}},
                                       [](const double* v) { return v[0] == v[1]; });
                 },
             .samples = {{{}}, {{3, 5}}},
             .dtypes = integer_dtypes,
             .result = always_int64,
             .inputs = {{0, 3}}});
  CHECK(equal(one_hot(on_device({2, 0})), on_device({{0, 0, 1}, {1, 0, 0}})));
  CHECK(equal(one_hot(on_device(1), 3), on_device({0, 1, 0})));
  CHECK(one_hot(zeros({0}, {int64}), 3).shape() == Shape{0, 3});
  CHECK_THROWS_WITH_AS(one_hot(tensor({3}), 3).wait_to_read(), Contains("one_hot: index 3"), Error);
  CHECK_THROWS_WITH_AS(one_hot(tensor({-1})).wait_to_read(), Contains("one_hot: index -1"), Error);
  CHECK_THROWS_WITH_AS(one_hot(zeros({0}, {int64})), Contains("num_classes"), Error);
}

OP_ROWS("embedding") {
  check_row({.op = [](const Tensors& x) { return embedding(x[1], x[0]); },
             .reference = embedded,
             .samples = {{{3, 2}, {}}, {{4, 3}, {2, 3}}, {{3, 2}, {2, 0}}},
             .inputs = {{}, positions},
             .ulps = 0});

  const Tensor weight = ones({3, 1}, {.device = test_device(), .requires_grad = true});
  embedding(on_device({2, 0, 2, 0}), weight, -1).sum().backward();
  CHECK(weight.grad().to_vector<int>() == Ints{2, 0, 0});
  CHECK_THROWS_WITH_AS(embedding(on_device({0}), weight, 3), Contains("padding_idx 3"), Error);
}

// tests/runtime checks how a queued op reports one.
TEST_CASE("an invalid index is named, and nothing is written" * doctest::skip(is_async())) {
  const Tensor x = zeros({3});
  Tensor index = zeros({70000}, {int64});
  index[-1] = 3;
  CHECK_THROWS_WITH_AS(index_select_out(x, x, 0, tensor({0, 1, 3})), Contains("index 3"), Error);
  CHECK_THROWS_WITH_AS(x.index_add_(0, index, ones({70000})),
                       Contains("index_add_: index 3 is out of range for an axis of size 3"),
                       Error);
  CHECK_THROWS_WITH_AS(x.scatter_(0, tensor({0, -1}), 1), Contains("index -1"), Error);
  CHECK(x.to_vector<int>() == Ints{0, 0, 0});
  CHECK_THROWS_WITH_AS(x.gather(0, tensor({INT64_MIN})), Contains("gather: index"), Error);
  CHECK_THROWS_WITH_AS(zeros({0}).index_select(0, tensor({0})), Contains("size 0"), Error);
  CHECK_THROWS_WITH_AS(zeros({0}).scatter_(0, tensor({0}), 1), Contains("size 0"), Error);
}

TEST_CASE("indexing ops refuse operands that do not fit") {
  const Tensor x = zeros({2, 3});
  CHECK_THROWS_WITH_AS(x.index_select(0, tensor({0.0})), Contains("must be integers"), Error);
  CHECK_THROWS_WITH_AS(x.index_select(0, tensor({{0}})), Contains("must be a vector"), Error);
  CHECK_THROWS_WITH_AS(x.gather(1, zeros({3, 1}, {int64})), Contains("larger on axis 0"), Error);
  CHECK_THROWS_WITH_AS(x.gather(1, tensor({0})), Contains("same number of axes"), Error);
  CHECK_THROWS_WITH_AS(x.scatter_(1, tensor({{0}}), tensor({{1}})), Contains("source is int64"),
                       Error);
  CHECK_THROWS_WITH_AS(x.index_add_(0, tensor({0}), ones({1, 2})), Contains("need [1, 3]"), Error);
  CHECK_THROWS_WITH_AS(masked_select(x, x), Contains("must be bool"), Error);
  CHECK_THROWS_WITH_AS(x[0].expand({2, 3}).scatter_(1, tensor({{0}}), 1), Contains("share memory"),
                       Error);
  CHECK_THROWS_AS(x.to(uint8).scatter_(1, tensor({{0}}), 300), Error);
}

TEST_CASE("an index that is overwritten after gather stops backward") {
  const Tensor index = tensor({0});
  const Tensor y = ones({2}, {.requires_grad = true}).gather(0, index);
  index.fill_(1);
  CHECK_THROWS_WITH_AS(y.backward(), Contains("gather"), Error);
}

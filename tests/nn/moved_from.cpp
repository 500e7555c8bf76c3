// Each public class that can be moved is then validly empty, or throws when it is used.

#include <doctest/doctest.h>
#include <spool/spool.h>

#include <utility>

using namespace spool;
using doctest::Contains;

namespace {

template <class T>
T moved_from(T object) {
  const T taken = std::move(object);
  return object;  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
}

Column some_column() { return {"a", arange(3)}; }

}  // namespace

#define CHECK_MOVED(expression, type) \
  CHECK_THROWS_WITH_AS(expression, Contains(type ": this object was moved from"), Error)

TEST_CASE("a moved-from loader throws, and can be assigned to") {
  nn::DataLoader<1> loader = moved_from(nn::DataLoader({arange(4)}, {.prefetch = 2}));
  nn::DataLoader other({arange(4)}, {.prefetch = 2});
  CHECK_MOVED(loader.size(), "DataLoader");
  CHECK_MOVED(loader.epoch(), "DataLoader");
  CHECK_MOVED(loader.next(), "DataLoader");
  CHECK_MOVED(loader.begin(), "DataLoader");
  CHECK_MOVED(loader.state_dict(), "DataLoader");
  CHECK_MOVED(loader.load_state_dict(other.state_dict()), "DataLoader");
  other.next();
  loader = std::move(other);
  CHECK(loader.next()[0].item<int>() == 1);
}

TEST_CASE("a moved-from Column or Preprocessor throws") {
  const Column column = moved_from(some_column());
  CHECK_MOVED(column.size(), "Column");
  CHECK_MOVED(column.mean(), "Column");
  CHECK_MOVED(column.to_tensor(), "Column");
  CHECK_MOVED(column.rename("b").text(0), "Column");
  CHECK_MOVED(to_string(Table({column})), "Column");

  const Table table({some_column()});
  const Preprocessor preprocessor = moved_from(Preprocessor::fit(table));
  CHECK_MOVED(preprocessor.transform(table), "Preprocessor");
  CHECK_MOVED(preprocessor.feature_names(), "Preprocessor");
  CHECK_MOVED(preprocessor.warnings(), "Preprocessor");
  CHECK_MOVED(preprocessor.to_json(), "Preprocessor");
}

TEST_CASE("a moved-from part of a checkpoint throws") {
  int64_t step = 0;
  const nn::CheckpointPart part = moved_from(nn::CheckpointPart("step", step));
  CHECK_MOVED(nn::save_checkpoint("unwritten.safetensors", nn::ReLU(), {part}), "CheckpointPart");
}

TEST_CASE("a moved-from layer throws") {
  const Tensor x = ones({2, 2, 2});
  const Tensor images = ones({2, 2, 2, 2});
  CHECK_MOVED(moved_from(nn::LSTM(2, 2))(x, {x[0][newaxis], x[0][newaxis]}), "LSTM");
  CHECK_MOVED(moved_from(nn::GRU(2, 2))(x), "GRU");
  CHECK_MOVED(moved_from(nn::RNN(2, 2))(x), "RNN");
  CHECK_MOVED(moved_from(nn::BatchNorm1d(2))(x), "BatchNorm1d");
  CHECK_MOVED(moved_from(nn::BatchNorm2d(2, {.affine = false}))(images), "BatchNorm2d");
  CHECK_THROWS_AS(moved_from(nn::Linear(2, 2))(x), Error);
  CHECK_THROWS_AS(moved_from(nn::Conv1d(2, 2, 1))(x), Error);
  CHECK_THROWS_AS(moved_from(nn::Conv2d(2, 2, 1))(images), Error);
  CHECK_THROWS_AS(moved_from(nn::ConvTranspose2d(2, 2, 1))(images), Error);
  CHECK_THROWS_AS(moved_from(nn::LayerNorm(2))(x), Error);
  CHECK_THROWS_AS(moved_from(nn::Embedding(2, 2))(tensor({0})), Error);
  CHECK_THROWS_AS(moved_from(nn::MultiheadAttention(2, 1))(x, x, x), Error);
  CHECK_THROWS_AS(moved_from(nn::MaxPool2d(2))(images), Error);
  CHECK_THROWS_AS(moved_from(nn::AvgPool1d(2))(x), Error);
  CHECK_THROWS_AS(moved_from(nn::AdaptiveAvgPool2d(1))(images), Error);
}

TEST_CASE("a moved-from container is empty, and a generator is unchanged") {
  CHECK(moved_from(Table({some_column()})).with_column(some_column()).num_columns() == 1);
  CHECK(moved_from(nn::Sequential{nn::Linear(1, 1), nn::ReLU()}).size() == 0);
  TensorMap map = moved_from(TensorMap{{"a", ones({1})}});
  map.insert("a", zeros({1}));
  CHECK(map.size() == 1);
  CHECK(moved_from(Generator(3)).initial_seed() == 3);
  CHECK_THROWS_AS(ones({2})[moved_from(Index(tensor({0})))], Error);

  const Tensor x = ones({}, {.requires_grad = true});
  moved_from(x.register_hook([](const Tensor& grad) { return 2 * grad; })).remove();
  x.backward();
  CHECK(x.grad().item<float>() == 2);
}

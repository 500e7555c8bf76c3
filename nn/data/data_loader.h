#pragma once

#include <spool/io/tensor_map.h>
#include <spool/ops/random/random.h>
#include <spool/tensor/moved_from.h>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

namespace spool::nn {

struct DataLoaderOptions {
  int64_t batch_size = 1;
  /// A new order in each epoch, which depends only on the seed and the epoch.
  bool shuffle = false;
  /// Leaves out a last batch that is short.
  bool drop_last = false;
  /// Unset, it is drawn from the default generator, unless the loader reads tensors in order.
  std::optional<uint64_t> seed = {};
  /// How many batches a background thread loads ahead. With 0 there is no thread.
  int64_t prefetch = 0;
};

}  // namespace spool::nn

namespace spool::detail {

/// The part of DataLoader that does not depend on the number of tensors in a sample.
class Batches {
 public:
  Batches(Batches&&) noexcept;
  Batches& operator=(Batches&&) noexcept;
  ~Batches();

  /// The batches in an epoch.
  int64_t size() const;
  /// The current epoch, from 0.
  int64_t epoch() const;
  /// The seed and the position after the last batch that was returned.
  TensorMap state_dict() const;
  /// Makes the next loop, or `next`, resume from there. If it throws, nothing has changed.
  void load_state_dict(const TensorMap& state);

 protected:
  using Getter = std::function<std::vector<Tensor>(int64_t index)>;

  Batches(std::vector<Tensor> tensors, const nn::DataLoaderOptions& options);
  Batches(int64_t samples, Getter get, const nn::DataLoaderOptions& options);

  /// Splits every batch into `shards` slices, the longer ones first, and loads only slice `shard`.
  void keep_shard(int64_t shard, int64_t shards);
  void begin_epoch();
  /// Fills `batch`, or ends the epoch and returns false. A batch that throws counts as taken.
  bool take(Tensor* batch);
  void take_across_epochs(Tensor* batch);

 private:
  struct State;
  CheckedPointer<std::unique_ptr<State>> state_;
};

template <class Dataset>
concept TakesGenerator = requires(Dataset& dataset, Generator& generator) {
  dataset.get(int64_t{}, generator);
};

template <class Dataset>
concept HasSamples = TakesGenerator<Dataset> || requires(Dataset& dataset) {
  dataset.get(int64_t{});
};

template <HasSamples Dataset>
auto sample_of(Dataset& dataset, int64_t index) {
  if constexpr (TakesGenerator<Dataset>) {
    return dataset.get(index, default_generator());
  } else {
    return dataset.get(index);
  }
}

}  // namespace spool::detail

namespace spool::nn {

/// A type with `size()` and `get(index)` or `get(index, Generator&)`, which returns an array, pair
/// or tuple of tensors. Inside `get` the default generator, which is also the one that is passed,
/// is seeded for that sample and epoch, so random augmentations repeat and resume exactly.
template <class D>
concept Dataset = detail::HasSamples<D> && requires(D& dataset) {
  dataset.size();
};

/// Batches of N tensors: `for (auto [X, y] : loader)`. Each loop is a new epoch.
template <std::size_t N = 2>
class DataLoader : public detail::Batches {
 public:
  using Batch = std::array<Tensor, N>;

  /// Over the rows of tensors: `DataLoader loader({X, y}, {.batch_size = 32})`.
  explicit DataLoader(const Tensor (&tensors)[N], const DataLoaderOptions& options = {})
      : Batches({tensors, tensors + N}, options) {}
  /// Over a dataset, which it keeps, and whose samples it stacks.
  template <Dataset D>
  explicit DataLoader(D dataset, const DataLoaderOptions& options = {})
      : DataLoader(std::make_shared<D>(std::move(dataset)), options) {}
  template <Dataset D>
  explicit DataLoader(const std::shared_ptr<D>& dataset, const DataLoaderOptions& options = {})
      : Batches(
            static_cast<int64_t>(dataset->size()),
            [dataset](int64_t index) {
              return std::apply(
                  [](const auto&... fields) {
                    static_assert(sizeof...(fields) == N, "a sample must have N tensors");
                    return std::vector<Tensor>{fields...};
                  },
                  detail::sample_of(*dataset, index));
            },
            options) {}

  /// The next batch, continuing into the next epoch when one ends.
  Batch next() {
    Batch batch;
    take_across_epochs(batch.data());
    return batch;
  }

  struct End {};
  class Iterator {
   public:
    explicit Iterator(DataLoader& loader) : loader_(&loader) { ++*this; }
    const Batch& operator*() const { return batch_; }
    void operator++() { more_ = loader_->take(batch_.data()); }
    bool operator==(End /*end*/) const { return !more_; }

   private:
    DataLoader* loader_;
    Batch batch_;
    bool more_ = false;
  };

  Iterator begin() {
    begin_epoch();
    return Iterator(*this);
  }
  End end() { return {}; }
};

template <Dataset D>
DataLoader(D, const DataLoaderOptions& = {})
    -> DataLoader<std::tuple_size_v<decltype(detail::sample_of(std::declval<D&>(), 0))>>;
template <Dataset D>
DataLoader(const std::shared_ptr<D>&, const DataLoaderOptions& = {})
    -> DataLoader<std::tuple_size_v<decltype(detail::sample_of(std::declval<D&>(), 0))>>;

}  // namespace spool::nn

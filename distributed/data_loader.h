#pragma once

#include <spool/distributed/collectives.h>
#include <spool/nn/data/data_loader.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool::detail {

using SampleReader = std::function<std::vector<Tensor>(int64_t index)>;

/// Checks that the ranks' loaders match, and gives each the seed of rank 0. Returns its number.
uint64_t align_loaders(Batches& loader);
/// Throws on all ranks unless they hold the same tensors.
void check_same_data(const std::vector<Tensor>& tensors);
/// The same for up to 1,024 of a dataset's `samples`, each of which has `fields` tensors.
void check_same_data(int64_t samples, size_t fields, const SampleReader& read);
/// Lets the next pass of a DataParallel check that the ranks' loaders are at the same batch.
void note_loader_position(uint64_t number, const Batches& loader);

}  // namespace spool::detail

namespace spool::distributed {

/// An nn::DataLoader that yields this rank's shard of each batch. `batch_size` counts the samples
/// of all ranks together, and none is repeated or dropped, so a shard may be short or empty.
/// Making one is a collective, which checks that the ranks hold the same data in the same order.
template <std::size_t N = 2>
class DataLoader : public nn::DataLoader<N> {
 public:
  /// Over the rows of tensors, of which every rank holds all.
  explicit DataLoader(const Tensor (&tensors)[N], const nn::DataLoaderOptions& options = {})
      : nn::DataLoader<N>(tensors, options) {
    join();
    detail::check_same_data({tensors, tensors + N});
  }
  /// Over a dataset. After that check, a rank reads only the samples of its shard.
  template <nn::Dataset D>
  explicit DataLoader(D dataset, const nn::DataLoaderOptions& options = {})
      : DataLoader(std::make_shared<D>(std::move(dataset)), options) {}
  template <nn::Dataset D>
  explicit DataLoader(const std::shared_ptr<D>& dataset, const nn::DataLoaderOptions& options = {})
      : nn::DataLoader<N>(dataset, options) {
    join();
    // `get` may change the dataset's state, so the check reads a copy if copying is trivial.
    if constexpr (std::is_trivially_copy_constructible_v<D>) {
      check_samples(*std::make_unique<D>(std::as_const(*dataset)));
    } else {
      check_samples(*dataset);
    }
  }

  typename nn::DataLoader<N>::Batch next() {
    auto batch = nn::DataLoader<N>::next();
    detail::note_loader_position(number_, *this);
    return batch;
  }
  typename nn::DataLoader<N>::Iterator begin() {
    auto first = nn::DataLoader<N>::begin();
    detail::note_loader_position(number_, *this);
    return first;
  }

 private:
  void join() {
    number_ = detail::align_loaders(*this);
    this->keep_shard(get_rank(), get_world_size());
  }

  template <class D>
  static void check_samples(D& dataset) {
    const auto read = [&](int64_t index) {
      return std::apply([](const auto&... fields) { return std::vector<Tensor>{fields...}; },
                        detail::sample_of(dataset, index));
    };
    detail::check_same_data(static_cast<int64_t>(dataset.size()), N, read);
  }

  uint64_t number_ = 0;
};

template <class D>
DataLoader(D dataset, const nn::DataLoaderOptions& = {})
    -> DataLoader<std::tuple_size_v<typename decltype(nn::DataLoader(std::move(dataset)))::Batch>>;

}  // namespace spool::distributed

#pragma once

#include <spool/distributed/collectives.h>
#include <spool/nn/data_loader.h>

namespace spool::detail {
/// Checks that the ranks' loaders match, and gives each the seed of rank 0.
void align_loaders(Batches& loader);
}  // namespace spool::detail

namespace spool::distributed {

/// An nn::DataLoader that yields this rank's shard of each batch. `batch_size` counts the samples
/// of all ranks together, and none is repeated or dropped, so a shard may be short or empty.
/// Making one is a collective.
template <std::size_t N = 2>
class DataLoader : public nn::DataLoader<N> {
 public:
  /// Over the rows of tensors, of which every rank holds all.
  explicit DataLoader(const Tensor (&tensors)[N], const nn::DataLoaderOptions& options = {})
      : nn::DataLoader<N>(tensors, options) {
    join();
  }
  /// Over a dataset, or a shared pointer to one. A rank reads only the samples of its shard.
  template <class D>
  requires std::is_constructible_v<nn::DataLoader<N>, D, nn::DataLoaderOptions>
  explicit DataLoader(D dataset, const nn::DataLoaderOptions& options = {})
      : nn::DataLoader<N>(std::move(dataset), options) {
    join();
  }

 private:
  void join() {
    detail::align_loaders(*this);
    this->keep_shard(get_rank(), get_world_size());
  }
};

template <class D>
DataLoader(D dataset, const nn::DataLoaderOptions& = {})
    -> DataLoader<std::tuple_size_v<typename decltype(nn::DataLoader(std::move(dataset)))::Batch>>;

}  // namespace spool::distributed

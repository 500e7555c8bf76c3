#pragma once

// One launch over a list of tensors. Each is cut into tiles, and a block finds the tensor of its
// tile in a table.

#include <spool/backends/cuda/kernels/indexer.h>
#include <spool/backends/cuda/kernels/nn/chunks.h>
#include <spool/backends/cuda/kernels/thread_groups.h>

#include <cstring>
#include <vector>

namespace spool::detail::gpu {

/// Each item of the list has a Payload, and N layouts of one shape.
template <class Payload, int N, int Width>
class PackList {
  using Grid = PackGrid<N, Width>;

 public:
  struct Item {
    Payload payload;
    int64_t first_tile;
    /// Its elements if it is flat, and otherwise the packs of its grid.
    int64_t size;
    /// Negative if every layout is the same flat array.
    int64_t grid;
  };

  /// One pack, in each of the layouts.
  struct Place {
    int64_t offsets[N];
    int64_t steps[N];
    int count;

    SPOOL_DEVICE Chunk<Width> operator[](int layout) const {
      return Chunk<Width>::first(count, offsets[layout], 0, steps[layout]);
    }
  };

  class Builder {
   public:
    explicit Builder(OpContext& context) : context_(context) {}

    int64_t tile_count() const { return tile_count_; }

    void add(const Payload& payload, const View* const (&layouts)[N]) {
      Item item = {payload, tile_count_, layouts[0]->numel, -1};
      if (item.size == 0) return;
      if (!std::ranges::all_of(layouts, &View::contiguous)) {
        const LoopPlan<N> plan(layouts[0]->shape, layouts);
        if (plan.ndim > 1 || std::ranges::count(plan.strides[0], 1) < N) {
          item.grid = std::ssize(grids_);
          item.size = grids_.emplace_back(context_, plan).thread_count();
        }
      }
      tile_count_ += divide_up(item.size, tile_packs * (item.grid < 0 ? Width : 1));
      items_.push_back(item);
    }

    /// Calls `Kernel{list, arguments...}(tile, group)` for each tile, if there is any.
    template <class Kernel, class... Arguments>
    void launch(const Arguments&... arguments) {
      if (items_.empty()) return;
      PackList list;
      list.count_ = std::ssize(items_);
      if (items_.size() * sizeof(Item) <= sizeof list.near_) {
        std::memcpy(list.near_, items_.data(), items_.size() * sizeof(Item));
      } else {
        list.far_ = context_.upload(items_.data(), list.count_);
      }
      if (!grids_.empty()) list.grids_ = context_.upload(grids_.data(), std::ssize(grids_));
      launch_groups(context_, tile_count_, whole_block, Kernel{list, arguments...});
    }

   private:
    OpContext& context_;
    std::vector<Item> items_;
    std::vector<Grid> grids_;
    int64_t tile_count_ = 0;
  };

  SPOOL_DEVICE Item item_of(int64_t tile) const {
    const Item* items = far_ != nullptr ? far_ : reinterpret_cast<const Item*>(near_);
    int64_t first = 0;
    for (int64_t count = count_; count > 1; count -= count / 2) {
      if (items[first + count / 2].first_tile <= tile) first += count / 2;
    }
    return items[first];
  }

  /// Calls `use(place)` for each of a lane's packs in a tile.
  template <class Use>
  SPOOL_DEVICE void each_pack(const Item& item, int64_t tile, int lane, const Use& use) const {
    const int64_t begin = (tile - item.first_tile) * tile_packs;
    const int64_t packs = item.grid < 0 ? divide_up(item.size, Width) : item.size;
    SPOOL_ROLLED
    for (int64_t pack = begin + lane; pack < begin + tile_packs && pack < packs;
         pack += block_size) {
      const Place place = item.grid < 0 ? flat_place(pack, item.size) : place_in(item.grid, pack);
      if (place.count > 0) use(place);
    }
  }

 private:
  static constexpr int64_t tile_packs = int64_t{4} * block_size;

  SPOOL_DEVICE static Place flat_place(int64_t pack, int64_t numel) {
    Place place;
    place.count = pack_count<Width>(numel - pack * Width);
    SPOOL_UNROLL
    for (int k = 0; k < N; ++k) {
      place.offsets[k] = pack * Width;
      place.steps[k] = 1;
    }
    return place;
  }

  SPOOL_DEVICE Place place_in(int64_t grid, int64_t pack) const {
    const auto found = grids_[grid](pack);
    Place place;
    place.count = found.count;
    SPOOL_UNROLL
    for (int k = 0; k < N; ++k) {
      place.offsets[k] = found.offsets[k];
      place.steps[k] = grids_[grid].step(k);
    }
    return place;
  }

  int64_t count_ = 0;
  const Grid* grids_ = nullptr;
  /// A short table goes in the launch's arguments, which hold 4 KB. A longer one is uploaded.
  const Item* far_ = nullptr;
  alignas(Item) std::byte near_[3584] = {};
};

/// Calls `visitor.template operator()<S>()` for each floating type.
template <class Visitor>
void for_each_floating_type(const Visitor& visitor) {
  [&]<class... S>(TypeSet<S...>) { (visitor.template operator()<S>(), ...); }(FloatingTypes());
}

}  // namespace spool::detail::gpu

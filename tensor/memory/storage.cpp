#include <spool/tensor/memory/guarded_memory.h>
#include <spool/tensor/memory/pool.h>
#include <spool/tensor/memory/storage.h>

#include <utility>

namespace spool::detail {
namespace {

/// The header and the elements in one pooled block.
class alignas(pool::granule) SmallStorage final : public Storage {
 public:
  /// Guards are the host allocator's. Until this is initialised it is 0, which is safe too.
  static inline const int64_t largest = guards_memory() ? -1 : 4096;

  static Storage* make(int64_t bytes) {
    return new (pool::allocate(sizeof(SmallStorage) + bytes)) SmallStorage(bytes);
  }

 private:
  explicit SmallStorage(int64_t bytes) {
    data_ = reinterpret_cast<std::byte*>(this + 1);
    size_ = bytes;
  }
  void destroy() noexcept override {
    if (!release_annotations()) return;
    pool::release(this, sizeof(SmallStorage) + size_);
  }
};

class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(std::byte* data, std::function<void()> release, bool read_only)
      : release_(std::move(release)) {
    data_ = data;
    flags_ = borrowed;
    read_only_ = read_only;
  }

 private:
  void destroy() noexcept override {
    if (!release_annotations()) return;
    if (release_) release_();
    delete this;
  }

  std::function<void()> release_;
};

static_assert(sizeof(SmallStorage) == pool::granule);

}  // namespace

void* Annotation::operator new(size_t bytes) { return pool::allocate(bytes); }
void Annotation::operator delete(void* block, size_t bytes) noexcept {
  pool::release(block, bytes);
}

Annotation& Storage::attach(Annotation* fresh, const void* type) {
  fresh->type_ = type;
  fresh->next_ = annotations_.load(std::memory_order_acquire);
  do {
    if (Annotation* existing = find(fresh->next_, type)) {
      delete fresh;
      return *existing;
    }
  } while (!annotations_.compare_exchange_weak(fresh->next_, fresh, std::memory_order_acq_rel));
  return *fresh;
}

bool Storage::release_each_annotation() noexcept {
  Annotation* list = annotations_.load(std::memory_order_acquire);
  for (const bool keeps_values : {true, false}) {
    for (Annotation* each = list; each != nullptr; each = each->next_) {
      if (each->keeps_values() == keeps_values && each->defer_release(*this)) return false;
    }
  }
  while (list != nullptr) delete std::exchange(list, list->next_);
  return true;
}

Ref<Storage> Storage::on_host(int64_t bytes) {
  if (bytes > SmallStorage::largest) return from(host_allocator(), bytes);
  return Ref<Storage>::adopt(SmallStorage::make(bytes));
}

Ref<Storage> Storage::from(Allocator& allocator, int64_t bytes) {
  auto* storage = new (pool::allocate(sizeof(AllocatedStorage))) AllocatedStorage(allocator, bytes);
  Ref<Storage> owner = Ref<Storage>::adopt(storage);
  if (bytes > 0) storage->allocate_block();
  return owner;
}

Ref<Storage> Storage::make_lazy(Allocator& allocator, int64_t bytes) {
  auto* storage = new (pool::allocate(sizeof(AllocatedStorage))) AllocatedStorage(allocator, bytes);
  storage->flags_.store(lazy, std::memory_order_relaxed);
  return Ref<Storage>::adopt(storage);
}

Ref<Storage> Storage::borrow(std::byte* data, std::function<void()> release, bool read_only) {
  return Ref<Storage>::adopt(new BorrowedStorage(data, std::move(release), read_only));
}

void AllocatedStorage::allocate_block() {
  data_ = allocator_.allocate(size_);
  has_block_ = true;
}

void AllocatedStorage::take_block(AllocatedStorage& other) {
  // Threads may be reading the address of a storage that gets its own block back.
  if (data_ != other.data_) data_ = other.data_;
  has_block_ = std::exchange(other.has_block_, false);
}

void AllocatedStorage::destroy() noexcept {
  if (!release_annotations()) return;
  if (has_block_) allocator_.release(data_, size_);
  pool::release(this, sizeof(AllocatedStorage));
}

}  // namespace spool::detail

#include <spool/tensor/pool.h>
#include <spool/tensor/storage.h>

#include <utility>

namespace spool::detail {
namespace {

/// The header and the elements in one pooled block.
class alignas(pool::granule) SmallStorage final : public Storage {
 public:
  static constexpr int64_t largest = 4096;

  static Storage* make(int64_t bytes) {
    const size_t size = sizeof(SmallStorage) + static_cast<size_t>(bytes);
    return new (pool::allocate(size)) SmallStorage(size);
  }

 private:
  explicit SmallStorage(size_t size) : size_(size) {
    data_ = reinterpret_cast<std::byte*>(this + 1);
  }
  void destroy() noexcept override { pool::release(this, size_); }

  size_t size_;
};

class AllocatedStorage final : public Storage {
 public:
  AllocatedStorage(Allocator& allocator, std::byte* block, int64_t bytes)
      : allocator_(allocator), bytes_(bytes) {
    data_ = block;
  }

 private:
  void destroy() noexcept override {
    if (data_ != nullptr) allocator_.release(data_, bytes_);
    pool::release(this, sizeof(AllocatedStorage));
  }

  Allocator& allocator_;
  int64_t bytes_;
};

class BorrowedStorage final : public Storage {
 public:
  BorrowedStorage(std::byte* data, std::function<void()> release, bool read_only)
      : release_(std::move(release)) {
    data_ = data;
    borrowed_ = true;
    read_only_ = read_only;
  }

 private:
  void destroy() noexcept override {
    if (release_) release_();
    delete this;
  }

  std::function<void()> release_;
};

}  // namespace

Ref<Storage> Storage::on_host(int64_t bytes) {
  if (bytes > SmallStorage::largest) return from(host_allocator(), bytes);
  return Ref<Storage>::adopt(SmallStorage::make(bytes));
}

Ref<Storage> Storage::from(Allocator& allocator, int64_t bytes) {
  std::byte* block = bytes > 0 ? allocator.allocate(bytes) : nullptr;
  void* header = pool::allocate(sizeof(AllocatedStorage));
  return Ref<Storage>::adopt(new (header) AllocatedStorage(allocator, block, bytes));
}

Ref<Storage> Storage::borrow(std::byte* data, std::function<void()> release, bool read_only) {
  return Ref<Storage>::adopt(new BorrowedStorage(data, std::move(release), read_only));
}

}  // namespace spool::detail

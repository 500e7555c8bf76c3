#include <spool/tensor/error.h>
#include <spool/tensor/memory/pool.h>

#include <cstdlib>

namespace spool::detail::pool {
namespace {

constexpr int64_t bytes_kept_per_thread = int64_t{4} << 20;

SPOOL_THREAD_LOCAL bool has_started = false;

struct ListOwner {
  Lists owned = {{}, bytes_kept_per_thread};
  ListOwner() { lists = &owned; }
  ~ListOwner() {
    empty();
    lists = nullptr;
  }
};

}  // namespace

SPOOL_THREAD_LOCAL Lists* lists = nullptr;

void* allocate_fresh(size_t bytes) {
  if (caches_memory) {
    if (!has_started) {
      has_started = true;
      thread_local ListOwner owner;
    }
    bytes = list_for(bytes) * granule;
  }
  void* block = nullptr;
  if (posix_memalign(&block, granule, bytes) != 0) {
    throw OutOfMemory("the process is out of memory; free some tensors or use smaller ones");
  }
  return block;
}

void free_to_system(void* block) noexcept { std::free(block); }

void empty() noexcept {
  if (lists == nullptr) return;
  for (FreeBlock*& head : lists->heads) {
    while (head != nullptr) {
      FreeBlock* next = head->next;
      free_to_system(head);
      head = next;
    }
  }
  lists->bytes_left = bytes_kept_per_thread;
}

}  // namespace spool::detail::pool

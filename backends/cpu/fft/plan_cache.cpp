#include <spool/backends/cpu/fft/plan_cache.h>
#include <spool/tensor/fork.h>

#include <algorithm>
#include <list>
#include <mutex>

namespace spool::detail::cpu::fourier {
namespace {

constexpr size_t max_plans = 64;
constexpr int64_t max_bytes = int64_t{128} << 20;

struct Kept {
  CacheEntry (*make)(int64_t);
  int64_t length;
  CacheEntry entry;
};

std::mutex mutex;
const int fork_handler = hold_during_fork<mutex>();

}  // namespace

std::shared_ptr<const void> find_or_make(CacheEntry (*make)(int64_t), int64_t length) {
  std::unique_lock lock(mutex);
  // The latest first. It is never destroyed, since a destructor may still run a transform.
  static auto& plans = *new std::list<Kept>;
  static int64_t bytes = 0;
  const auto find = [&] {
    return std::find_if(plans.begin(), plans.end(), [&](const Kept& kept) {
      return kept.make == make && kept.length == length;
    });
  };

  auto found = find();
  if (found == plans.end()) {
    // Making a plan is slow, and may need other plans.
    lock.unlock();
    const CacheEntry made = make(length);
    if (made.bytes > max_bytes) return made.plan;
    lock.lock();
    found = find();
    if (found == plans.end()) {
      found = plans.insert(found, {make, length, made});
      bytes += made.bytes;
    }
  }
  plans.splice(plans.begin(), plans, found);
  for (; plans.size() > max_plans || bytes > max_bytes; plans.pop_back()) {
    bytes -= plans.back().entry.bytes;
  }
  return found->entry.plan;
}

}  // namespace spool::detail::cpu::fourier

// A Generator: a seed, and a position in that seed's stream.

#include <spool/backends/math/philox.h>
#include <spool/ops/creation.h>
#include <spool/ops/random/generator.h>
#include <spool/ops/support.h>

#include <random>
#include <utility>
#include <vector>

namespace spool {

using namespace detail;

namespace {

constexpr int64_t state_version = 1;

uint64_t fresh_seed() {
  std::random_device device;
  return philox::joined(device(), device());
}

/// Set inside a GeneratorScope.
thread_local std::optional<Generator> scoped_generator;
thread_local DrawScope* draw_scope = nullptr;

}  // namespace

GeneratorScope::GeneratorScope(uint64_t seed)
    : outer_(std::exchange(scoped_generator, Generator(seed))) {}

GeneratorScope::~GeneratorScope() { scoped_generator = outer_; }

DrawScope::DrawScope(std::vector<uint64_t>* positions, bool replays)
    : positions_(positions), replays_(replays), outer_(std::exchange(draw_scope, this)) {}

DrawScope::~DrawScope() { draw_scope = outer_; }

uint64_t DrawScope::take(DrawScope* scope, std::atomic<uint64_t>& stream, uint64_t count) {
  if (scope == nullptr || scope->positions_ == nullptr) return stream.fetch_add(count);
  std::vector<uint64_t>& positions = *scope->positions_;
  if (!scope->replays_) return positions.emplace_back(take(scope->outer_, stream, count));
  if (scope->replayed_ == positions.size()) {
    fail("checkpoint: the function makes more random draws in backward than it did at first");
  }
  return positions[scope->replayed_++];
}

uint64_t detail::take_blocks(Generator& generator, uint64_t count) {
  return DrawScope::take(draw_scope, generator.position_, count);
}

Generator& Generator::operator=(const Generator& other) noexcept {
  seed_ = other.seed_.load();
  position_ = other.position_.load();
  return *this;
}

Tensor Generator::get_state() const {
  const std::vector<int64_t> state = {state_version, static_cast<int64_t>(seed_),
                                      static_cast<int64_t>(position_)};
  return tensor(state, {.device = Device::cpu()});
}

void Generator::set_state(const Tensor& state) {
  if (state.dtype() != int64 || state.ndim() != 1 || state.numel() == 0) {
    fail("set_state: a tensor of {} and shape {} did not come from get_state", state.dtype(),
         shape_of(state));
  }
  const std::vector<int64_t> values = state.to_vector<int64_t>();
  if (values[0] != state_version || values.size() != 3) {
    fail(
        "set_state: the state has version {} and {} numbers, but this spool reads version {} with "
        "3",
        values[0], values.size(), state_version);
  }
  seed_ = static_cast<uint64_t>(values[1]);
  position_ = static_cast<uint64_t>(values[2]);
}

Generator& default_generator() {
  static Generator generator(fresh_seed());
  return scoped_generator ? *scoped_generator : generator;
}

void manual_seed(uint64_t seed) { default_generator().manual_seed(seed); }

}  // namespace spool

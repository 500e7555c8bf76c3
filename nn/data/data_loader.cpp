#include <spool/autograd/grad_mode.h>
#include <spool/nn/data/data_loader.h>
#include <spool/ops/creation.h>
#include <spool/ops/random/generator.h>
#include <spool/ops/shape/shaping.h>
#include <spool/tensor/errors/origin.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <limits>
#include <mutex>
#include <thread>

namespace spool::detail {
namespace {

constexpr int64_t state_version = 1;

/// The `index`th child seed of `seed`, by SplitMix64.
uint64_t derive_seed(uint64_t seed, int64_t index) {
  uint64_t bits = seed + 0x9E3779B97F4A7C15 * (static_cast<uint64_t>(index) + 1);
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

/// Makes the batches from `first` up to `last` on a thread, at most `depth` ahead.
class Prefetcher {
 public:
  using Maker = std::function<std::vector<Tensor>(int64_t batch)>;

  Prefetcher(Maker make, int64_t first, int64_t last, int64_t depth)
      : thread_([=, this, make = std::move(make)] { work(make, first, last, depth); }) {}
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;
  ~Prefetcher() {
    update([&] { stopping_ = true; });
    thread_.join();
  }

  /// Throws what making this batch threw.
  std::vector<Tensor> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !ready_.empty(); });
    Outcome batch = std::move(ready_.front());
    ready_.pop_front();
    changed_.notify_all();
    try {
      return batch.get();
    } catch (...) {
      rethrow_here(std::current_exception());
    }
  }

 private:
  /// A batch, or what making it threw.
  using Outcome = std::future<std::vector<Tensor>>;

  static Outcome outcome_of(const Maker& make, int64_t position) {
    std::packaged_task<std::vector<Tensor>(int64_t)> task(make);
    task(position);
    return task.get_future();
  }

  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  bool wait_for_space(int64_t depth) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || std::ssize(ready_) < depth; });
    return !stopping_;
  }

  void work(const Maker& make, int64_t first, int64_t last, int64_t depth) {
    for (int64_t position = first; position < last && wait_for_space(depth); ++position) {
      Outcome batch = outcome_of(make, position);
      update([&] { ready_.push_back(std::move(batch)); });
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Outcome> ready_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace

struct Batches::State {
  State(int64_t sample_count, bool has_dataset, const nn::DataLoaderOptions& loader_options)
      : options(loader_options), samples(sample_count) {
    if (options.batch_size < 1 || options.prefetch < 0 || samples < 0) {
      fail(
          "DataLoader: batch_size {} must be positive, and prefetch {} and the dataset's size {} "
          "must not be negative",
          options.batch_size, options.prefetch, samples);
    }
    if (options.seed) {
      seed = *options.seed;
    } else if (options.shuffle || has_dataset) {
      seed = randint(0, std::numeric_limits<int64_t>::max(), {}, {.device = Device::cpu()})
                 .item<uint64_t>();
    }
  }

  int64_t size() const {
    const bool has_remainder = !options.drop_last && samples % options.batch_size != 0;
    return samples / options.batch_size + (has_remainder ? 1 : 0);
  }

  void move_to(int64_t new_epoch, int64_t new_position) {
    prefetcher.reset();
    order = Tensor();
    epoch = new_epoch;
    position = new_position;
    resuming = false;
  }

  std::vector<Tensor> stack_samples(const Tensor& indices) const {
    const uint64_t epoch_seed = derive_seed(seed, epoch);
    std::vector<std::vector<Tensor>> fields;
    for (const int64_t index : indices.to_vector<int64_t>()) {
      const GeneratorScope scope(derive_seed(epoch_seed, index));
      const std::vector<Tensor> sample = get(index);
      fields.resize(sample.size());
      for (size_t i = 0; i < sample.size(); ++i) {
        if (!fields[i].empty() && fields[i][0].shape() != sample[i].shape()) {
          fail(
              "DataLoader: tensor {} of sample {} is {}, but others in its batch are {}; pad or "
              "crop them to one shape",
              i, index, sample[i].shape(), fields[i][0].shape());
        }
        fields[i].push_back(sample[i]);
      }
    }
    std::vector<Tensor> batch;
    for (const std::vector<Tensor>& field : fields) batch.push_back(stack(field));
    return batch;
  }

  std::vector<Tensor> make(int64_t batch_position) const {
    const int64_t start = batch_position * options.batch_size;
    const int64_t count = std::min(options.batch_size, samples - start);
    const auto edge = [&](int64_t i) { return count / shards * i + std::min(i, count % shards); };
    if (shard < count) return make_slice(start + edge(shard), edge(shard + 1) - edge(shard));
    // An empty shard still has the shapes and dtypes of a sample.
    std::vector<Tensor> batch = make_slice(start, 1);
    for (Tensor& field : batch) field = field.narrow(0, 0, 0);
    return batch;
  }

  std::vector<Tensor> make_slice(int64_t start, int64_t count) const {
    const Tensor indices = options.shuffle
                               ? order.narrow(0, start, count)
                               : arange(start, start + count, {.device = Device::cpu()});
    if (get) return stack_samples(indices);
    std::vector<Tensor> batch;
    for (const Tensor& tensor : tensors) {
      batch.push_back(tensor.index_select(0, indices.to(tensor.device())));
    }
    return batch;
  }

  std::vector<Tensor> next() {
    if (options.shuffle && !order.defined()) {
      Generator generator(derive_seed(seed, epoch));
      order = randperm(samples, generator, {.device = Device::cpu()});
    }
    if (options.prefetch > 0 && !prefetcher) {
      const auto maker = [this, grad_enabled = is_grad_enabled(),
                          device = default_device()](int64_t batch_position) {
        const GradMode mode(grad_enabled);
        const DeviceScope scope(device);
        return make(batch_position);
      };
      prefetcher = std::make_unique<Prefetcher>(maker, position, size(), options.prefetch);
    }
    resuming = false;
    // The position moves first, so that a batch that throws is not tried again.
    const int64_t taken = position++;
    return prefetcher ? prefetcher->take() : make(taken);
  }

  nn::DataLoaderOptions options;
  int64_t samples;
  std::vector<Tensor> tensors;
  Getter get;
  int64_t shard = 0;
  int64_t shards = 1;

  uint64_t seed = 0;
  int64_t epoch = 0;
  /// The batches of this epoch that were returned, or that threw.
  int64_t position = 0;
  /// Whether the next loop finishes this epoch rather than starting another.
  bool resuming = false;
  Tensor order;
  // Last, so that its thread stops before the members that it reads are gone.
  std::unique_ptr<Prefetcher> prefetcher;
};

Batches::Batches(std::vector<Tensor> tensors, const nn::DataLoaderOptions& options)
    : state_("DataLoader") {
  for (const Tensor& tensor : tensors) {
    if (tensor.ndim() == 0 || tensor.size(0) != tensors[0].size(0)) {
      fail("DataLoader: each tensor needs a row for each sample, but two are {} and {}",
           tensors[0].shape(), tensor.shape());
    }
  }
  state_ = std::make_unique<State>(tensors[0].size(0), false, options);
  state_->tensors = std::move(tensors);
}

Batches::Batches(int64_t samples, Getter get, const nn::DataLoaderOptions& options)
    : state_("DataLoader", std::make_unique<State>(samples, true, options)) {
  state_->get = std::move(get);
}

Batches::Batches(Batches&&) noexcept = default;
Batches& Batches::operator=(Batches&&) noexcept = default;
Batches::~Batches() = default;

int64_t Batches::size() const { return state_->size(); }
int64_t Batches::epoch() const { return state_->epoch; }

void Batches::keep_shard(int64_t shard, int64_t shards) {
  state_->shard = shard;
  state_->shards = shards;
}

void Batches::begin_epoch() {
  if (state_->position > 0 && !state_->resuming) state_->move_to(state_->epoch + 1, 0);
}

bool Batches::take(Tensor* batch) {
  if (state_->position >= size()) {
    state_->move_to(state_->epoch + 1, 0);
    return false;
  }
  std::ranges::move(state_->next(), batch);
  return true;
}

void Batches::take_across_epochs(Tensor* batch) {
  if (size() == 0) {
    fail("DataLoader: {} samples make no batch of {}", state_->samples, state_->options.batch_size);
  }
  if (state_->position >= size()) state_->move_to(state_->epoch + 1, 0);
  std::ranges::move(state_->next(), batch);
}

TensorMap Batches::state_dict() const {
  const bool finished = state_->position > 0 && state_->position == size();
  TensorMap state;
  const auto put = [&](const char* key, int64_t value) {
    state.insert(key, full({}, value, {.device = Device::cpu()}));
  };
  put("version", state_version);
  put("samples", state_->samples);
  put("batch_size", state_->options.batch_size);
  put("shuffle", state_->options.shuffle ? 1 : 0);
  put("seed", static_cast<int64_t>(state_->seed));
  put("epoch", state_->epoch + (finished ? 1 : 0));
  put("position", finished ? 0 : state_->position);
  return state;
}

void Batches::load_state_dict(const TensorMap& state) {
  const auto read = [&](const char* key) {
    if (!state.contains(key) || state.at(key).numel() != 1 || state.at(key).dtype() != int64) {
      fail("DataLoader: the state has no int64 \"{}\"; pass the state_dict() of a loader", key);
    }
    return state.at(key).item<int64_t>();
  };
  const auto expect = [&](const char* key, int64_t own) {
    if (read(key) != own) {
      fail("DataLoader: the state was saved with {} = {}, but this loader has {}", key, read(key),
           own);
    }
  };
  expect("version", state_version);
  expect("samples", state_->samples);
  expect("batch_size", state_->options.batch_size);
  expect("shuffle", state_->options.shuffle ? 1 : 0);
  const int64_t seed = read("seed");
  const int64_t epoch = read("epoch");
  const int64_t position = read("position");
  if (epoch < 0 || epoch == std::numeric_limits<int64_t>::max() || position < 0 ||
      position > size()) {
    fail("DataLoader: batch {} of epoch {} is no position in a loader of {} batches", position,
         epoch, size());
  }
  state_->move_to(epoch, position);
  state_->seed = static_cast<uint64_t>(seed);
  state_->resuming = true;
}

}  // namespace spool::detail

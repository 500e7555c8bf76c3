// Loaders, checkpoints, and whole training runs.

#include <doctest/doctest.h>
#include <spool/spool.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "tests/support/device.h"

using namespace spool;
using doctest::Contains;

namespace {

using Ids = std::vector<int64_t>;

template <size_t N>
Ids one_epoch(nn::DataLoader<N>& loader) {
  Ids ids;
  for (const auto& batch : loader) {
    for (const int64_t id : batch[0].template to_vector<int64_t>()) ids.push_back(id);
  }
  return ids;
}

/// Noisy images with a bright row or a bright column.
struct Stripes {
  int64_t size() const { return 30; }
  std::pair<Tensor, Tensor> get(int64_t index, Generator& generator) const {
    const Tensor image = 0.2 * randn({1, 6, 6}, generator);
    image.select(1 + index % 2, index / 2 % 6).add_(1);
    return {image, tensor(index % 2)};
  }
};

/// A run that uses every kind of state.
struct Run {
  Run() { nn::to(net, test::test_device()); }

  void train_until(int64_t last) {
    while (step < last) {
      for (auto [x, y] : loader) {
        optimizer.zero_grad();
        cross_entropy(net(x.to(test::test_device())), y.to(test::test_device())).backward();
        optimizer.step();
        schedule.step();
        if (++step == last) break;
      }
    }
  }
  std::vector<nn::CheckpointPart> parts() {
    return {{"optimizer", optimizer}, {"schedule", schedule}, {"loader", loader}, {"step", step}};
  }

  nn::Sequential net{nn::Conv2d(1, 6, 3, {.padding = 1}),
                     nn::BatchNorm2d(6),
                     nn::ReLU(),
                     nn::MaxPool2d(2),
                     nn::Flatten(),
                     nn::Dropout(0.2),
                     nn::Linear(54, 2)};
  optim::AdamW optimizer{nn::parameters(net), {.lr = 0.03}};
  optim::CosineAnnealingLR schedule{optimizer, 40};
  nn::DataLoader<2> loader{Stripes(), {.batch_size = 8, .shuffle = true, .prefetch = 2}};
  int64_t step = 0;
};

struct TemporaryFile {
  ~TemporaryFile() { std::filesystem::remove(path); }
  std::string path =
      std::filesystem::temp_directory_path() / ("spool_checkpoint_" + std::to_string(getpid()));
};

}  // namespace

TEST_CASE("a loader gives each row once in an epoch") {
  const Tensor ids = arange(5);
  nn::DataLoader plain({ids, ids * 2}, {.batch_size = 2});
  CHECK(plain.size() == 3);
  CHECK(one_epoch(plain) == Ids{0, 1, 2, 3, 4});
  const auto [x, y] = plain.next();
  CHECK(equal(y, x * 2));
  x.zero_();
  CHECK(one_epoch(plain) == Ids{0, 1, 2, 3, 4});
  CHECK(plain.epoch() == 3);

  nn::DataLoader whole({ids}, {.batch_size = 2, .drop_last = true});
  CHECK(one_epoch(whole) == Ids{0, 1, 2, 3});
  nn::DataLoader nothing({ids}, {.batch_size = 6, .shuffle = true, .drop_last = true});
  CHECK(one_epoch(nothing).empty());
  CHECK_THROWS_WITH(nothing.next(), Contains("5 samples make no batch of 6"));
  CHECK_THROWS_WITH(nn::DataLoader({ids, arange(4)}), Contains("[5] and [4]"));
  CHECK_THROWS_WITH(nn::DataLoader({ids}, {.batch_size = 0}), Contains("batch_size 0"));
}

TEST_CASE("a shuffle follows the seed and the epoch, with or without a thread") {
  const Tensor ids = arange(50, {.device = test::test_device()});
  nn::DataLoader direct({ids}, {.batch_size = 7, .shuffle = true, .seed = 3});
  nn::DataLoader ahead({ids}, {.batch_size = 7, .shuffle = true, .seed = 3, .prefetch = 2});
  nn::DataLoader other({ids}, {.batch_size = 7, .shuffle = true, .seed = 4});
  const Ids first = one_epoch(direct);
  CHECK(tensor(first).sort().values.to_vector<int64_t>() == ids.to_vector<int64_t>());
  CHECK(one_epoch(other) != first);
  CHECK(one_epoch(ahead) == first);
  const Ids second = one_epoch(direct);
  CHECK(second != first);
  CHECK(one_epoch(ahead) == second);
}

TEST_CASE("a dataset runs on the loader's thread, and its error comes with its batch") {
  struct Faulty {
    std::thread::id caller = std::this_thread::get_id();
    size_t size() const { return 4; }
    std::array<Tensor, 1> get(int64_t index) const {
      if (index == 2) throw Error("sample 2 is unreadable");
      return {tensor(std::this_thread::get_id() != caller)};
    }
  };
  nn::DataLoader loader(Faulty(), {.prefetch = 3});
  CHECK(loader.next()[0].item<bool>());
  CHECK(loader.next()[0].item<bool>());
  CHECK_THROWS_WITH(loader.next(), "sample 2 is unreadable");
  CHECK(loader.next()[0].item<bool>());
}

TEST_CASE("a batch that throws is skipped, also by the saved position") {
  struct Faulty {
    std::atomic<int64_t> bad;
    int64_t size() const { return 8; }
    std::array<Tensor, 1> get(int64_t index) const {
      if (index == bad) throw Error("unreadable");
      return {tensor(index)};
    }
  };
  const auto faulty_at = [](int64_t bad) { return std::shared_ptr<Faulty>(new Faulty{bad}); };
  for (const int64_t prefetch : {0, 1, 3}) {
    const nn::DataLoaderOptions options = {.batch_size = 2, .prefetch = prefetch};
    nn::DataLoader loader(faulty_at(5), options);
    for (const int64_t epoch : {0, 1}) {
      CHECK(loader.next()[0].to_vector<int64_t>() == Ids{0, 1});
      loader.next();
      CHECK_THROWS_WITH(loader.next(), "unreadable");
      nn::DataLoader resumed(faulty_at(5), options);
      resumed.load_state_dict(loader.state_dict());
      CHECK(one_epoch(resumed) == Ids{6, 7});
      CHECK(loader.next()[0].to_vector<int64_t>() == Ids{6, 7});
      CHECK(loader.epoch() == epoch);
    }

    // A loop after one that threw is a whole new epoch.
    for (const int64_t bad : {0, 5, 7}) {
      const auto dataset = faulty_at(bad);
      nn::DataLoader looped(dataset, options);
      CHECK_THROWS_WITH(one_epoch(looped), "unreadable");
      dataset->bad = -1;
      CHECK(one_epoch(looped) == Ids{0, 1, 2, 3, 4, 5, 6, 7});
    }
  }
}

TEST_CASE("a dataset that draws from the default generator repeats and resumes") {
  struct Noise {
    int64_t size() const { return 20; }
    std::array<Tensor, 1> get(int64_t /*index*/) const { return {randint(1 << 30, {})}; }
  };
  const auto run = [](uint64_t seed, int64_t prefetch) {
    manual_seed(seed);
    nn::DataLoader loader(Noise(), {.prefetch = prefetch});
    Ids draws;
    for (int step = 0; step < 40; ++step) {
      draws.push_back(loader.next()[0].item<int64_t>());
      draws.push_back(randint(1 << 30, {}).item<int64_t>());
    }
    return draws;
  };
  const Ids draws = run(0, 0);
  CHECK(tensor(draws).unique().numel() == 80);
  CHECK(run(0, 4) == draws);
  CHECK(run(1, 4)[0] != draws[0]);

  nn::DataLoader loader(Noise(), {.prefetch = 4});
  nn::DataLoader resumed(Noise(), {.prefetch = 2});
  loader.next();
  resumed.load_state_dict(loader.state_dict());
  CHECK(equal(resumed.next()[0], loader.next()[0]));
}

TEST_CASE("a checkpoint is not saved under another format's extension") {
  for (const char* extension : {".pt", ".PTH", ".npz", ".NPY"}) {
    TemporaryFile file;
    file.path += extension;
    CHECK_THROWS_WITH_AS(nn::save_checkpoint(file.path, nn::Linear(1, 1)),
                         Contains("save a checkpoint as .safetensors"), Error);
    CHECK(!std::filesystem::exists(file.path));
  }
}

TEST_CASE("a run resumes bit for bit in a new process" * doctest::skip(test::is_emulated)) {
  if (const char* path = std::getenv("SPOOL_TEST_RESUME")) {
    Run resumed;
    nn::load_checkpoint(path, resumed.net, resumed.parts());
    resumed.train_until(20);
    nn::save_checkpoint(path, resumed.net, resumed.parts());
    return;
  }
  const TemporaryFile file;
  manual_seed(0);
  Run whole;
  whole.train_until(20);
  nn::save_checkpoint(file.path, whole.net, whole.parts());
  const std::string expected = serialize(load(file.path));

  // The first stop is in the middle of an epoch, and the second at the end of one.
  for (const int64_t stop : {10, 12}) {
    manual_seed(0);
    Run half;
    half.train_until(stop);
    nn::save_checkpoint(file.path, half.net, half.parts());
    const std::string command = "SPOOL_TEST_RESUME='" + file.path + "' '" +
                                std::filesystem::read_symlink("/proc/self/exe").string() +
                                "' --minimal -tc='a run resumes*'";
    REQUIRE(std::system(command.c_str()) == 0);
    CHECK((serialize(load(file.path)) == expected));
  }
}

TEST_CASE("a checkpoint that does not fit changes nothing") {
  const TemporaryFile file;
  Run saved;
  saved.train_until(3);
  nn::save_checkpoint(file.path, saved.net, saved.parts());
  CHECK(load(file.path).contains("1.running_mean"));

  Run run;
  run.train_until(1);
  const std::string before = serialize(run.optimizer.state_dict());
  const Tensor generator = default_generator().get_state();
  CHECK_THROWS_WITH(nn::load_checkpoint(file.path, nn::Identity(), run.parts()),
                    Contains("unexpected"));
  CHECK_THROWS_WITH(nn::load_checkpoint(file.path, run.net, {{"epoch", run.step}}),
                    Contains("no part named \"epoch\""));
  nn::DataLoader smaller(Stripes(), {.batch_size = 4, .shuffle = true, .seed = 0});
  CHECK_THROWS_WITH(
      nn::load_checkpoint(file.path, run.net, {{"step", run.step}, {"loader", smaller}}),
      Contains("batch_size = 8"));
  CHECK(run.step == 1);
  CHECK((serialize(run.optimizer.state_dict()) == before));
  CHECK(equal(default_generator().get_state(), generator));

  save(file.path, nn::state_dict(run.net));
  CHECK_THROWS_WITH(nn::load_checkpoint(file.path, run.net), Contains("is no checkpoint"));
}

TEST_CASE("a convolutional network learns stripes") {
  manual_seed(0);
  Run run;
  run.train_until(40);
  nn::eval(run.net);
  const auto [x, y] = nn::DataLoader(Stripes(), {.batch_size = 30}).next();
  const Tensor guesses = run.net(x.to(test::test_device())).argmax(1).to(Device::cpu());
  CHECK((guesses == y).sum().item<int>() >= 28);
}

TEST_CASE("an LSTM and attention each learn to recall a sequence's first token") {
  const DeviceScope scope(test::test_device());
  manual_seed(0);
  const nn::Embedding tokens(4, 16);
  const nn::Embedding positions(5, 16);
  const nn::LSTM lstm(16, 16, {.batch_first = true});
  const nn::MultiheadAttention attention(16, 2, {.batch_first = true});
  const nn::Linear head(16, 4);
  for (const bool recurrent : {true, false}) {
    std::vector<Tensor> parameters = recurrent ? nn::parameters(lstm) : nn::parameters(attention);
    parameters.insert(parameters.end(), {tokens.weight, positions.weight, head.weight});
    optim::Adam optimizer(parameters, {.lr = 0.03});
    Tensor loss;
    for (int step = 0; step < 80; ++step) {
      const Tensor ids = randint(0, 4, {32, 5});
      const Tensor x = tokens(ids) + positions.weight;
      const Tensor y =
          recurrent ? lstm(x).output : attention(x, x, x, {.need_weights = false}).output;
      loss = cross_entropy(head(y.select(1, -1)), ids.select(1, 0));
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
    }
    CHECK(loss.item<double>() < 0.1);
  }
}

TEST_CASE("memory stays flat over 2,000 steps of changing batch and image sizes") {
  const DeviceScope scope(test::test_device());
  const nn::Sequential net{nn::Conv2d(1, 8, 3), nn::BatchNorm2d(8),       nn::ReLU(),
                           nn::MaxPool2d(2),    nn::AdaptiveAvgPool2d(1), nn::Flatten(),
                           nn::Linear(8, 2)};
  optim::SGD optimizer(nn::parameters(net), {.momentum = 0.9});
  const auto held_after = [&](int first, int last) {
    for (int step = first; step < last; ++step) {
      const int batch = 2 + step % 3;
      optimizer.zero_grad();
      net(randn({batch, 1, 8 + step % 11, 8 + step % 13})).square().mean().backward();
      optimizer.step();
    }
    return memory_stats(test::test_device());
  };
  const MemoryStats early = held_after(0, 500);
  const MemoryStats late = held_after(500, 2000);
  CHECK(late.allocations > early.allocations);
  CHECK(late.allocated_bytes == early.allocated_bytes);
  CHECK(late.cached_bytes <= early.cached_bytes + (1 << 20));
}

// What the ranks' loaders must agree on. Each selects its shard by index, so the shards make up a
// batch only if an index means the same sample on every rank.

#include <spool/distributed/data_loader.h>
#include <spool/distributed/fingerprint.h>
#include <spool/distributed/job.h>
#include <spool/ops/random/generator.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <utility>

namespace spool::detail {
namespace {

constexpr const char* op = "DataLoader";
constexpr const char* remedy =
    "every rank must hold all the data in the same order, so sort lists of files, and seed a "
    "shuffle or split alike on all";

thread_local LoaderPosition loader_position;

/// The `i`th of `count` positions that are spread from 0 to `size` - 1.
int64_t spread(int64_t i, int64_t count, int64_t size) {
  if (count == 1) return 0;
  return (size - 1) / (count - 1) * i + (size - 1) % (count - 1) * i / (count - 1);
}

/// Hashes the rows in chunks, to bound the memory used. It samples about 1 GiB of a larger tensor.
uint64_t fingerprint_rows(const Tensor& x) {
  constexpr int64_t chunk_bytes = 1 << 20;
  constexpr int64_t max_chunks = 1024;
  if (x.numel() == 0) return fingerprint(x);
  const int64_t rows = x.size(0);
  const int64_t chunk_rows =
      std::max<int64_t>(chunk_bytes / (x.numel() / rows * x.element_size()), 1);
  const int64_t chunks = (rows + chunk_rows - 1) / chunk_rows;
  const int64_t count = std::min(chunks, max_chunks);
  uint64_t hash = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = spread(i, count, chunks) * chunk_rows;
    hash = mix(hash, fingerprint(x.detach().narrow(0, first, std::min(chunk_rows, rows - first))));
  }
  return hash;
}

/// Hashes each tensor of a sample, read with the same random draws on every rank.
std::vector<uint64_t> fingerprint_sample(const SampleReader& read, int64_t index, size_t fields) {
  std::vector<uint64_t> hashes;
  const GeneratorScope scope(index);
  try {
    for (const Tensor& field : read(index)) hashes.push_back(fingerprint(field));
  } catch (...) {
    // The error belongs to the batch that holds this sample.
    hashes.assign(fields, 0);
  }
  return hashes;
}

/// The first rank whose value at `index` differs from that of rank 0, or 0. A value of 0 is
/// unknown.
size_t first_to_differ(const std::vector<uint64_t>& all, size_t index) {
  const size_t count = all.size() / job().size;
  for (size_t i = index; i < all.size() && all[index] != 0; i += count) {
    if (all[i] != 0 && all[i] != all[index]) return i / count;
  }
  return 0;
}

std::vector<uint64_t> gather(const std::vector<uint64_t>& own) {
  return Collective(op, {fmt::format("{} fingerprints of its data", own.size())}).gather(own);
}

}  // namespace

uint64_t align_loaders(Batches& loader) {
  const TensorMap state = loader.state_dict();
  std::vector<std::string> terms;
  for (const char* key : {"samples", "batch_size", "shuffle"}) {
    terms.push_back(fmt::format("{} = {}", key, state.at(key).item<int64_t>()));
  }
  terms.push_back(fmt::format("{} batches", loader.size()));
  { const Collective collective(op, terms); }
  distributed::broadcast(state.at("seed"), 0);
  loader.load_state_dict(state);
  static uint64_t count = 0;
  return ++count;
}

void check_same_data(const std::vector<Tensor>& tensors) {
  if (job().size == 1) return;
  std::vector<uint64_t> own;
  for (const Tensor& tensor : tensors) own.push_back(fingerprint_rows(tensor));
  const std::vector<uint64_t> all = gather(own);
  for (size_t field = 0; field < own.size(); ++field) {
    if (const size_t rank = first_to_differ(all, field)) {
      fail("{}: tensor {} differs between rank 0 and rank {}; {}", op, field, rank, remedy);
    }
  }
}

void check_same_data(int64_t samples, size_t fields, const SampleReader& read) {
  constexpr int64_t max_probes = 1024;
  constexpr int max_rereads = 32;
  if (job().size == 1) return;
  const int64_t probes = std::min(samples, max_probes);
  std::vector<uint64_t> own;
  for (int64_t i = 0; i < probes; ++i) {
    for (const uint64_t hash : fingerprint_sample(read, spread(i, probes, samples), fields)) {
      own.push_back(hash);
    }
  }
  const std::vector<uint64_t> all = gather(own);

  for (size_t field = 0; field < fields; ++field) {
    size_t place = field;
    while (place < own.size() && first_to_differ(all, place) == 0) place += fields;
    if (place >= own.size()) continue;
    // A dataset may augment a tensor with its own generator. Such a tensor cannot show the order.
    const int64_t index = spread(static_cast<int64_t>(place / fields), probes, samples);
    bool varies = false;
    for (int i = 0; i < max_rereads && !varies; ++i) {
      varies = fingerprint_sample(read, index, fields)[field] != own[place];
    }
    if (std::ranges::max(gather({varies})) == 0) {
      fail("{}: tensor {} of sample {} differs between rank 0 and rank {}; {}", op, field, index,
           first_to_differ(all, place), remedy);
    }
  }
}

void note_loader_position(uint64_t number, const Batches& loader) {
  if (job().size == 1) return;
  const TensorMap state = loader.state_dict();
  const auto read = [&](const char* key) { return state.at(key).item<int64_t>(); };
  loader_position = {number, read("seed"), read("epoch"), read("position"), read("shuffle")};
}

LoaderPosition take_loader_position() { return std::exchange(loader_position, {}); }

}  // namespace spool::detail

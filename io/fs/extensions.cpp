#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/io/text.h>
#include <spool/tensor/fail.h>

#include <algorithm>

namespace spool::detail::io {
namespace {

/// Extensions that many formats share, such as .bin, .ckpt, .dat and .params, are not listed.
constexpr std::string_view well_known[] = {
    // Tensors and models
    ".safetensors", ".npy", ".npz", ".pt", ".pth", ".pkl", ".pickle", ".joblib", ".h5", ".hdf",
    ".hdf5", ".keras", ".onnx", ".pb", ".tflite", ".tfrecord", ".gguf", ".ggml", ".msgpack", ".mat",
    ".nc", ".fits", ".nii", ".rds", ".rdata",
    // Tables and text
    ".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".html", ".md",
    ".pdf", ".xls", ".xlsx", ".ods", ".parquet", ".feather", ".arrow", ".sqlite",
    // Images, sound and video
    ".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".svg",
    ".wav", ".flac", ".mp3", ".ogg", ".mp4", ".avi",
    // Archives
    ".gz", ".tgz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".7z"};

}  // namespace

bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         equals_ignoring_case(path.substr(path.size() - extension.size()), extension);
}

void check_extension(const std::string& path, std::initializer_list<std::string_view> own,
                     std::string_view remedy) {
  check_path(path);
  for (const std::string_view extension : well_known) {
    if (has_extension(path, extension) && std::ranges::count(own, extension) == 0) {
      fail("{}: {} names another format than the one that would be written; {}", shown_path(path),
           extension, remedy);
    }
  }
}

}  // namespace spool::detail::io

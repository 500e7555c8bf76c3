#include <spool/image.h>
#include <spool/io/fs/extensions.h>
#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/url.h>
#include <spool/ops/creation.h>
#include <spool/tensor/fail.h>

#include <algorithm>
#include <array>
#include <filesystem>

namespace spool {
namespace {

namespace fs = std::filesystem;
using namespace detail::io;
using detail::fail;

/// The names in a folder, sorted, without the hidden ones.
struct Listing {
  std::vector<std::string> folders;
  std::vector<std::string> files;
};

Listing list(const std::string& folder) {
  Listing listing;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (name.starts_with('.')) continue;
    // A broken link counts as a file, so that reading it reports the missing image.
    std::error_code ignored;
    if (entry->is_directory(ignored)) {
      listing.folders.push_back(std::move(name));
    } else if (!entry->is_other(ignored)) {
      listing.files.push_back(std::move(name));
    }
  }
  if (error) fail("ImageFolder: cannot list {}: {}", folder, error.message());
  std::sort(listing.folders.begin(), listing.folders.end());
  std::sort(listing.files.begin(), listing.files.end());
  return listing;
}

bool is_image(const std::string& path) {
  // torchvision reads these too, so skipping them would silently give another dataset.
  for (const char* extension : {".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}) {
    if (has_extension(path, extension)) {
      fail("ImageFolder: {} is neither PNG nor JPEG; convert it, or move it away", path);
    }
  }
  return std::ranges::any_of(std::array{".png", ".jpg", ".jpeg", ".jpe", ".jfif"},
                             [&](const char* extension) { return has_extension(path, extension); });
}

/// Adds the images in `folder`, and then those in its subfolders. `ancestors` lead to `folder`.
void add_images(const std::string& folder, int64_t label, std::vector<std::string> ancestors,
                std::vector<ImageFolder::Sample>& samples) {
  for (const std::string& ancestor : ancestors) {
    if (std::error_code ignored; fs::equivalent(folder, ancestor, ignored)) {
      fail("ImageFolder: {} leads back to {}; remove the link", folder, ancestor);
    }
  }
  ancestors.push_back(folder);
  const Listing listing = list(folder);
  for (const std::string& name : listing.files) {
    const std::string path = folder + '/' + name;
    if (is_image(path)) samples.push_back({path, label});
  }
  for (const std::string& name : listing.folders) {
    add_images(folder + '/' + name, label, ancestors, samples);
  }
}

}  // namespace

ImageFolder::ImageFolder(const std::string& root, const ReadImageOptions& options)
    : options_(options) {
  check_path(root);
  if (is_url(root)) {
    fail("ImageFolder: {} is not on this machine; copy it here, or call read_image on each file",
         shown_path(root));
  }
  classes_ = list(root).folders;
  if (classes_.empty()) {
    fail("ImageFolder: {} has no folders; put the images of each class in a folder of it", root);
  }
  for (int64_t label = 0; label < std::ssize(classes_); ++label) {
    const std::string folder = fs::path(root) / classes_[label];
    add_images(folder, label, {root}, samples_);
    if (samples_.empty() || samples_.back().label != label) {
      fail("ImageFolder: the class {} has no .png, .jpg or .jpeg file; add some, or remove it",
           folder);
    }
  }
  // torchvision's order, in which the folder "a b" comes between "a" and "a/b".
  std::ranges::stable_sort(samples_, {}, [](const Sample& sample) {
    return std::pair(sample.label, std::string_view(sample.path).substr(0, sample.path.rfind('/')));
  });
}

std::pair<Tensor, Tensor> ImageFolder::get(int64_t index) const {
  if (index < 0 || index >= size()) {
    fail("ImageFolder: index {} is out of range for {} images", index, size());
  }
  const Sample& sample = samples_[index];
  Tensor image = read_image(sample.path, options_);
  if (transform_) image = call_transform_(transform_.get(), std::move(image));
  return {image, full({}, sample.label, {.device = Device::cpu()})};
}

}  // namespace spool

#include <zlib.h>

#include <filesystem>

#include "tests/image/support.h"
#include "tests/support/device.h"

using namespace std::string_literals;
using Mode = sp::ImageReadMode;
using Format = sp::ImageFormat;

namespace {

std::string file_named(const std::string& name) {
  const std::vector<uint8_t> bytes = fixtures().at("file/" + name).to_vector<uint8_t>();
  return {bytes.begin(), bytes.end()};
}

std::string big_endian(uint64_t value) {
  return {char(value >> 24), char(value >> 16), char(value >> 8), char(value)};
}

std::string png_chunk(const std::string& type, const std::string& data) {
  const std::string body = type + data;
  return big_endian(data.size()) + body +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

constexpr int png_header_end = 33;
const std::string start_of_scan = "\xFF\xDA";

std::string error_in(const std::string& bytes, const sp::ReadImageOptions& options = {}) {
  return error_of([&] { sp::decode_image(bytes, options); });
}

}  // namespace

TEST_CASE("every form of PNG and JPEG gives Pillow's pixels, upright, in every mode") {
  int count = 0;
  for (const auto& entry : fixtures()) {
    if (!entry.first.starts_with("file/")) continue;
    const std::string name = entry.first.substr(5);
    CAPTURE(name);
    const std::string bytes = file_named(name);
    const sp::Tensor rgba = fixtures().at("rgba/" + name);
    const sp::Tensor gray = fixtures().at("gray/" + name);
    const std::pair<Mode, sp::Tensor> modes[] = {
        {Mode::rgb, rgba.narrow(0, 0, 3)},
        {Mode::rgb_alpha, rgba},
        {Mode::gray, gray},
        {Mode::gray_alpha, sp::cat({gray, rgba.narrow(0, 3, 1)})},
        {Mode::unchanged, fixtures().at("unchanged/" + name)}};
    for (const auto& [mode, expected] : modes) {
      const sp::Tensor image = sp::decode_image(bytes, {.mode = mode});
      CHECK(image.is_contiguous());
      check_close(image, expected);
    }
    ++count;
  }
  CHECK(count == 48);
}

TEST_CASE("16 bits are kept on request") {
  const auto read = [](const std::string& name, Mode mode) {
    return sp::decode_image(file_named(name), {.mode = mode, .keep_16_bits = true});
  };
  const auto stored = [](const std::string& name) { return fixtures().at("unchanged/" + name); };
  const std::string gray = "type0_16bits.png";
  const std::string rgba = "type6_16bits.png";
  check_close(read(gray, Mode::rgb), stored(gray).repeat({3, 1, 1}));
  check_close(read(gray, Mode::gray_alpha),
              sp::cat({stored(gray), sp::full_like(stored(gray), 65535)}));
  check_close(read(rgba, Mode::rgb_alpha), stored(rgba));
  check_close(read(rgba, Mode::rgb), stored(rgba).narrow(0, 0, 3));
  check_close(read("type2_8bits.png", Mode::rgb), stored("type2_8bits.png"));
}

TEST_CASE("the orientation may be ignored, follow the pixels or be malformed") {
  std::string bytes = file_named("orientation6.png");
  const sp::Tensor upright = sp::decode_image(bytes);
  const sp::Tensor stored = sp::decode_image(bytes, {.apply_exif_orientation = false});
  check_close(stored.mT().flip(-1), upright);

  const std::size_t start = bytes.find("eXIf") + 4;
  const std::string exif = bytes.substr(start, static_cast<uint8_t>(bytes[start - 5]));
  const auto with_exif = [&](const std::string& data) {
    std::string plain = sp::encode_image(stored, Format::png);
    return sp::decode_image(plain.insert(plain.size() - 12, png_chunk("eXIf", data)));
  };
  check_close(with_exif(exif), upright);
  check_close(with_exif(exif.substr(0, 29)), stored);
  check_close(with_exif("II*\0\xFF\xFF\xFF\xFF"s), stored);
}

TEST_CASE("XMP gives the orientation where EXIF does not") {
  const auto with_xmp = [](std::string file, const std::string& xml) {
    if (file.starts_with("\x89PNG")) {
      const std::string text = png_chunk("iTXt", "XML:com.adobe.xmp\0\0\0\0\0"s + xml);
      return sp::decode_image(file.insert(png_header_end, text));
    }
    const std::string data = "http://ns.adobe.com/xap/1.0/\0"s + xml;
    return sp::decode_image(
        file.insert(2, "\xFF\xE1" + big_endian(data.size() + 2).substr(2) + data));
  };
  for (const char* name : {"gray.jpg", "type2_8bits.png"}) {
    const std::string file = file_named(name);
    const sp::Tensor stored = sp::decode_image(file);
    check_close(with_xmp(file, "<a tiff:Orientation=\"6\"/>"), stored.mT().flip(-1));
    check_close(with_xmp(file, "<tiff:Orientation>2</tiff:Orientation>"), stored.flip(-1));
    check_close(with_xmp(file, "<tiff:Orientation>"), stored);
  }
  const std::string turned = file_named("orientation6.jpg");
  check_close(with_xmp(turned, "<a tiff:Orientation=\"3\"/>"), sp::decode_image(turned));
}

TEST_CASE("a palette and its alphas may have entries that no pixel can use") {
  const std::string file = file_named("type3_2bits_interlaced.png");
  const auto lengthened = [&](const std::string& type) {
    const std::size_t data = file.find(type) + 4;
    const auto length = static_cast<uint8_t>(file[data - 5]);
    const std::string chunk = png_chunk(type, file.substr(data, length) + std::string(30, '\xFF'));
    return std::string(file).replace(data - 8, length + 12, chunk);
  };
  for (const char* type : {"PLTE", "tRNS"}) {
    check_close(sp::decode_image(lengthened(type), {.mode = Mode::rgb_alpha}),
                sp::decode_image(file, {.mode = Mode::rgb_alpha}));
  }
}

TEST_CASE("a file that is cut short anywhere is refused") {
  for (const char* name : {"type3_2bits_interlaced.png", "gray.jpg", "progressive.jpg"}) {
    const std::string bytes = file_named(name);
    for (std::size_t size = bytes.size() - 1; size > 16; size -= 1 + size % 13) {
      check_mentions(error_in(bytes.substr(0, size)), {"cut short or damaged"});
    }
  }
}

TEST_CASE("a PNG with any byte changed is refused") {
  const std::string bytes = file_named("type3_1bits_interlaced.png");
  for (std::size_t i = 8; i < bytes.size(); ++i) {
    std::string changed = bytes;
    changed[i] ^= 0x20;
    CAPTURE(i);
    check_mentions(error_in(changed), {"damaged"});
  }
}

TEST_CASE("a JPEG that libjpeg would patch up is refused, and harmless oddities are not") {
  const std::string bytes = file_named("4:4:4.jpg");
  const std::size_t scan = bytes.find(start_of_scan);
  const std::size_t end = bytes.size() - 2;
  const auto with = [&](std::size_t position, const std::string& extra) {
    return std::string(bytes).insert(position, extra);
  };
  for (const std::string& damaged :
       {bytes.substr(0, (scan + end) / 2) + "\xFF\xD9", with(end, bytes.substr(scan + 20, 40))}) {
    check_mentions(error_in(damaged), {"Corrupt JPEG data"});
  }
  for (const std::string& odd : {bytes + "trailer", with(end, std::string(40, '\0')),
                                 with(scan, "junk"), with(scan, "\xFF\xE1\0\2"s)}) {
    check_close(sp::decode_image(odd), sp::decode_image(bytes));
  }
}

TEST_CASE("the work that a small file can ask for is bounded") {
  std::string jpeg = file_named("gray.jpg");
  check_mentions(error_in(jpeg, {.max_pixels = 100}), {"the limit is 100", "max_pixels"});
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\xF0\0\xF0\0"s);
  check_mentions(error_in(jpeg), {"61440 x 61440 pixels"});

  const std::string png = file_named("type2_8bits.png");
  const auto with_side = [&](uint32_t side) {
    const std::string header = big_endian(side) + big_endian(side) + png.substr(24, 5);
    return png.substr(0, 8) + png_chunk("IHDR", header) + png.substr(png_header_end);
  };
  check_mentions(error_in(with_side(1 << 20)), {"max_pixels"});
  check_mentions(error_in(with_side(13000)), {"too short for 13000 x 13000 pixels"});

  // Text is never inflated, so it need not even be a deflate stream.
  const std::string text = png_chunk("zTXt", "key\0\0"s + std::string(1000, 'x'));
  check_close(sp::decode_image(std::string(png).insert(png_header_end, text)),
              sp::decode_image(png));

  // The first scan again and again, with no bits left to refine so that each is in order.
  std::string scans = file_named("progressive.jpg");
  const std::size_t first = scans.find(start_of_scan);
  std::string scan = scans.substr(first, scans.find("\xFF\xC4", first) - first);
  scan[13] = 0;
  scans.resize(first);
  for (int i = 0; i < 101; ++i) scans += scan;
  check_mentions(error_in(scans + "\xFF\xD9"), {"more than 100 scans"});
}

TEST_CASE("PNG keeps every byte, from any layout, dtype and device") {
  const auto again = [](const sp::Tensor& image) {
    return sp::decode_image(sp::encode_image(image.to(sp::test::test_device()), Format::png),
                            {.mode = Mode::unchanged});
  };
  for (int channels = 1; channels <= 4; ++channels) {
    const sp::Tensor image = noise({37, 21, channels}).permute({2, 1, 0});
    check_close(again(image), image);
    check_close(again((image / 255).to(sp::float16)), image);
  }
  check_close(again(noise({1, 5}).expand({3, 5})), noise({1, 1, 5}).expand({1, 3, 5}));
  check_close(again(sp::tensor({{-0.2, 0.5, 1.2}}, {.requires_grad = true})),
              sp::tensor({{{0, 128, 255}}}, {sp::uint8}));
}

TEST_CASE("a higher JPEG quality is larger and closer") {
  const sp::Tensor image = sp::transforms::resize(noise({3, 8, 8}), {150, 170});
  for (const sp::Tensor& x : {image, image.narrow(0, 0, 1)}) {
    const std::string low = sp::encode_image(x, Format::jpeg, {.quality = 10});
    const std::string high = sp::encode_image(x, Format::jpeg, {.quality = 100});
    const auto error = [&](const std::string& bytes) {
      const sp::Tensor again = sp::decode_image(bytes, {.mode = Mode::unchanged});
      return (again.to(sp::float32) - x).abs().mean().item<double>();
    };
    CHECK(high.size() > 2 * low.size());
    CHECK(error(high) < 1.5);
    CHECK(error(low) > 3);
  }
}

TEST_CASE("a file is written by its name, read by its content, and kept if a write is refused") {
  const Folder folder;
  const sp::Tensor image = noise({3, 4, 5});
  const std::string path = folder.path("a.PNG");
  sp::write_image(path, image);
  const auto write = [&](const sp::Tensor& x) { sp::write_image(path, x); };
  check_refusals({
      {"a.gif: write_image takes", [&] { sp::write_image(folder.path("a.gif"), image); }},
      {"no alpha",
       [&] {
         sp::write_image(folder.path("a.jpg"), noise({4, 2, 2}));
       }},
      {"65500",
       [&] {
         sp::write_image(folder.path("a.jpg"), noise({1, 65501}));
       }},
      {"quality", [&] { sp::write_image(path, image, {.quality = 0}); }},
      {"a.PNG: the image is undefined", [&] { write({}); }},
      {"not [5, 4, 3]",
       [&] {
         write(image.permute({2, 1, 0}));
       }},
      {"make_grid", [&] { write(image.unsqueeze(0)); }},
      {"not [3, 0, 5]", [&] { write(image.narrow(1, 0, 0)); }},
      {"not int64", [&] { write(image.to(sp::int64)); }},
      {"from 0 to 255;",
       [&] {
         write(sp::tensor({{0.0, 255.0}}));
       }},
      {"from -1 to 1;",
       [&] {
         write(sp::tensor({{-1.0, 1.0}}));
       }},
      {"nan",
       [&] {
         write(sp::tensor({{0.0, NAN}}));
       }},
  });
  CHECK(folder.file_count() == 1);
  check_close(sp::read_image(folder.write("png.jpg", folder.read("a.PNG"))), image);
  sp::write_image(folder.path("b.jpeg"), image, {.quality = 50});
  CHECK(folder.read("b.jpeg") == sp::encode_image(image, Format::jpeg, {.quality = 50}));

  const auto read = [&](const std::string& bytes) { sp::read_image(folder.write("c.png", bytes)); };
  check_refusals({
      {"c.png: the image is cut short", [&] { read(folder.read("a.PNG").substr(0, 50)); }},
      {"it is empty", [&] { read(""); }},
      {"GIF89a", [&] { read("GIF89a and more"); }},
      {"missing.png", [&] { sp::read_image(folder.path("missing.png")); }},
      {"folder", [&] { sp::read_image(folder.path("")); }},
  });
}

TEST_CASE("ImageFolder lists the images of each class in order") {
  const Folder root;
  const auto add = [&](const std::string& name, int value) {
    std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
    root.write(name, sp::encode_image(sp::full({2, 3}, value, {sp::uint8}), Format::png));
  };
  const auto list = [&] { return sp::ImageFolder(root.path("")); };
  check_refusals({{"has no folders", list}});
  const Texts images = {"Dog/x.png", "cat/10.JPG", "cat/9.Jpeg", "cat/0 more/a.jfif",
                        "cat/0/b/a.png"};
  for (int i = 4; i >= 0; --i) add(images[i], i);
  for (const char* stray :
       {"top.png", ".cache/a.png", "cat/._9.png", "cat/.old/a.png", "cat/a.txt"}) {
    add(stray, 9);
  }

  const sp::ImageFolder dataset = list();
  CHECK(dataset.classes() == Texts{"Dog", "cat"});
  REQUIRE(dataset.size() == 5);
  for (int i = 0; i < 5; ++i) {
    CHECK(dataset.samples()[i].path == root.path(images[i]));
    check_close(dataset.get(i).first, sp::full({3, 2, 3}, i, {sp::uint8}));
    check_close(dataset.get(i).second, sp::tensor(i == 0 ? 0 : 1));
  }
  CHECK(sp::ImageFolder(root.path(""), {.mode = Mode::gray}).get(0).first.size(0) == 1);

  check_refusals({{"index 5", [&] { dataset.get(5); }},
                  {"cannot list", [&] { const sp::ImageFolder missing(root.path("missing")); }}});
  std::filesystem::create_directory(root.path("eel"));
  check_refusals({{"eel has no .png", list}});
  std::filesystem::create_directory_symlink(root.path("eel"), root.path("eel/loop"));
  check_refusals({{"loop leads back", list}});
  add("cat/a.webp", 9);
  check_refusals({{"a.webp is neither", list}});
}

TEST_CASE("a loader's augmented epochs differ, repeat and resume") {
  const Folder root;
  std::filesystem::create_directory(root.path("a"));
  for (const char* name : {"a/1.png", "a/2.png", "a/3.png"}) {
    sp::write_image(root.path(name), noise({3, 12, 16}));
  }
  const sp::ImageFolder dataset(root.path(""), [](const sp::Tensor& image) {
    const sp::Tensor part = sp::transforms::random_resized_crop(image, 8);
    return sp::transforms::color_jitter(part, {.brightness = 0.4, .hue = 0.1});
  });
  sp::nn::DataLoader loader(dataset, {.batch_size = 3, .seed = 5});
  const sp::Tensor first = loader.next()[0];
  CHECK(first.shape() == sp::Shape{3, 3, 8, 8});
  CHECK(!sp::equal(first[0], first[1]));
  const sp::TensorMap state = loader.state_dict();
  const sp::Tensor second = loader.next()[0];
  CHECK(!sp::equal(first, second));

  sp::nn::DataLoader other(dataset, {.batch_size = 3, .seed = 5, .prefetch = 1});
  check_close(other.next()[0], first);
  other.load_state_dict(state);
  check_close(other.next()[0], second);
}

// torch.save files and sharded models. tests/fixtures/make_torch_files.py wrote the fixtures.

#include <spool/io/files.h>
#include <spool/ops/creation.h>
#include <sys/stat.h>
#include <tests/io/support.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>

using namespace std::string_literals;

namespace {

const sp::TensorMap& fixtures() {
  static const sp::TensorMap all = sp::load(TORCH_FIXTURES);
  return all;
}

std::string file(const std::string& name) {
  const std::vector<uint8_t> bytes = fixtures().at(name).to_vector<uint8_t>();
  return {bytes.begin(), bytes.end()};
}

sp::TensorMap loaded(const std::string& name) { return sp::deserialize(file(name)); }

/// Tells -0 from 0, and takes every NaN as equal.
bool same_number(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
}

void check_same(const sp::TensorMap& actual, const sp::TensorMap& expected) {
  CHECK(actual.metadata() == expected.metadata());
  CHECK(actual.size() == expected.size());
  for (const auto& entry : expected) {
    INFO(entry.first);
    const sp::Tensor& tensor = actual.at(entry.first);
    CHECK(tensor.dtype() == entry.second.dtype());
    CHECK(tensor.shape() == entry.second.shape());
    CHECK(std::ranges::equal(values(tensor), values(entry.second), same_number));
    CHECK_FALSE(tensor.requires_grad());
  }
}

// Pickles, opcode by opcode.

std::string text(const std::string& value) {
  return "U"s + static_cast<char>(value.size()) + value;
}
std::string word(int64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }
std::string number(int64_t value) { return "\x8A\x08" + word(value); }
std::string tuple(const std::vector<int64_t>& numbers) {
  std::string opcodes = "(";
  for (const int64_t each : numbers) opcodes += number(each);
  return opcodes + "t";
}
std::string repeated(const std::string& part, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += part;
  return whole;
}

/// A tensor over the storage that `stream` holds.
std::string view(int64_t offset, const std::vector<int64_t>& shape,
                 const std::vector<int64_t>& strides, int64_t storage_size = 4,
                 const std::string& storage_part = "N") {
  return "ctorch._utils\n_rebuild_tensor\n((" + text("storage") + "ctorch\nByteStorage\n" +
         text("k") + text("cpu") + number(storage_size) + storage_part + "tQ" + number(offset) +
         tuple(shape) + tuple(strides) + "tR";
}

/// The stream form of one object, and of the bytes 1, 2, 3 and 4 if it names a storage.
std::string stream(const std::string& object) {
  const bool has_storage = object.find("storage") != std::string::npos;
  return "\x80\2\x8A\x0A\x6C\xFC\x9C\x46\xF9\x20\x6A\xA8\x50\x19.\x80\2M\xE9\3.\x80\2}.\x80\2" +
         object + "." + (has_storage ? "]" + text("k") + "a." + word(4) + "\1\2\3\4" : "].");
}

sp::TensorMap unpickled(const std::string& object) { return sp::deserialize(stream(object)); }

std::string index_of(const std::string& weight_map) {
  return R"({"metadata":{"total_size":8,"weight_map":[{"a":1.5}]},"weight_map":{)" + weight_map +
         "}}";
}

std::string shard(const Texts& names) {
  sp::TensorMap tensors;
  for (const std::string& name : names) tensors.insert(name, sp::tensor({int{name[0]}}));
  tensors.metadata()["format"] = "pt";
  return sp::serialize(tensors);
}

}  // namespace

TEST_CASE("what PyTorch saved loads with its values, from memory and from a file") {
  const Folder folder;
  int count = 0;
  for (const std::string& name : fixtures().names()) {
    const std::size_t colon = name.find(':');
    if (colon == std::string::npos || name.find('/') < colon || name.starts_with("refused:")) {
      continue;
    }
    INFO(name);
    const sp::TensorMap expected = fixtures().under(name.substr(0, colon) + "/");
    check_same(loaded(name), expected);
    check_same(sp::load(folder.write("x.pt", file(name))), expected);
    ++count;
  }
  CHECK(count == 31);
}

TEST_CASE("views keep their strides and share their storage") {
  for (const char* name : {"views:zip2", "views:stream4"}) {
    const sp::TensorMap views = loaded(name);
    CHECK(views.at("permuted").strides() == sp::Shape{1, 12, 4});
    CHECK(views.at("expanded").strides() == sp::Shape{0, 1});
    CHECK(views.at("again").data_ptr() == views.at("whole").data_ptr());
    views.at("element").fill_(-1);
    CHECK(values(views.at("whole")).back() == -1);
  }
}

TEST_CASE("nested keys are joined with dots, in the file's order") {
  const sp::TensorMap checkpoint = loaded("checkpoint:zip2");
  CHECK(checkpoint.under("state_dict.").names() == Texts{"0.weight", "0.bias", "1.weight", "1.bias",
                                                         "1.running_mean", "1.running_var",
                                                         "1.num_batches_tracked"});
  CHECK(checkpoint.contains("optimizer_states.0.state.1.exp_avg"));
  CHECK(checkpoint.metadata().at("epoch") == "3");
  CHECK(checkpoint.under("optimizer_states.0.").metadata().at("param_groups.0.lr") == "0.001");
  check_same(sp::deserialize(sp::serialize(checkpoint)), checkpoint);
  CHECK(values(sp::load_tensor(Folder().write("x.pth", file("tensor:zip2")))) == Numbers{1.5, 2.5});
}

TEST_CASE("code is refused with the remedy") {
  CHECK_REFUSED(loaded("refused:module"), "torch.nn.modules.linear.Linear", "state_dict()");
  CHECK_REFUSED(loaded("refused:module_stream"), "Identity", "state_dict()");
  CHECK_REFUSED(loaded("refused:script"), "TorchScript", "state_dict()");
  CHECK_REFUSED(loaded("refused:command"), "posix.system", "runs no code");
  CHECK_REFUSED(unpickled("cos\ngetpid\n)R0}"), "os.getpid", "runs no code");
  CHECK_REFUSED(loaded("refused:pickle"), "torch.save did not write");
  CHECK_REFUSED(loaded("refused:protocol"), "pickle_protocol from 2 to 5");
}

TEST_CASE("tensors and keys that spool cannot hold are refused") {
  CHECK_REFUSED(loaded("refused:bits"), "\"b\"", "torch.bits8");
  CHECK_REFUSED(loaded("refused:uint64"), "uint64");
  CHECK_REFUSED(loaded("refused:sparse"), "to_dense()");
  CHECK_REFUSED(loaded("refused:quantised"), "dequantize()");
  CHECK_REFUSED(loaded("refused:meta"), "meta device");
  CHECK_REFUSED(loaded("refused:array"), "from_numpy");
  CHECK_REFUSED(loaded("refused:collision"), "two entries", "\"a.b\"");
  CHECK_REFUSED(loaded("refused:mixed_collision"), "two entries", "\"1\"");
  CHECK_REFUSED(loaded("refused:tensor_key"), "as a key");
}

TEST_CASE("the forms of Python 2 and of PyTorch before 0.4 load") {
  const sp::TensorMap old = unpickled("ccollections\nOrderedDict\n](](" + text("w") +
                                      view(1, {2}, {1}, 4, "(" + text("v") + "K\1K\3t") + "e](" +
                                      text("n") + "I5000000000\nee\x85R");
  CHECK(values(old.at("w")) == Numbers{3, 4});
  CHECK(old.metadata().at("n") == "5000000000");
  CHECK(unpickled("I01\n").metadata().at("0") == "True");
}

TEST_CASE("torch.__version__, and a NaN of either sign, read as Python prints them") {
  const std::string version = "ctorch.torch_version\nTorchVersion\n" + text("2.5.1") + "\x85\x81";
  CHECK(unpickled(version).metadata().at("0") == "2.5.1");
  CHECK(unpickled("G\xFF\xF8\0\0\0\0\0\0"s).metadata().at("0") == "nan");
}

TEST_CASE("a view must lie within its storage") {
  CHECK(values(unpickled(view(1, {2, 1}, {2, INT64_MAX})).at("0")) == Numbers{2, 4});
  CHECK(unpickled(view(INT64_MAX, {0, 5}, {INT64_MAX, 9})).at("0").shape() == sp::Shape{0, 5});
  CHECK(unpickled(view(3, {1LL << 50}, {0})).at("0").numel() == 1LL << 50);
  for (const std::string& outside :
       {view(4, {}, {}), view(1, {4}, {1}), view(0, {2, 2}, {2, 2}), view(0, {5}, {1LL << 62}),
        view(INT64_MAX, {1}, {1}), view(0, {1}, {1}, 4, "(NK\2K\3t")}) {
    CHECK_REFUSED(unpickled(outside), "outside its storage");
  }
  CHECK_REFUSED(unpickled(view(-1, {1}, {1})), "negative");
  CHECK_REFUSED(unpickled(view(3, {2}, {-1})), "negative");
  CHECK_REFUSED(unpickled(view(0, {2}, {1, 1})), "unlike its strides");
  CHECK_REFUSED(unpickled(view(0, {1LL << 40, 1LL << 40}, {0, 0})), "2^59");
  CHECK_REFUSED(unpickled(view(0, std::vector<int64_t>(33, 1), {})), "32 axes");
  CHECK_REFUSED(unpickled(view(0, {1LL << 40}, {1}, 1LL << 40)), "not as the pickle describes");
  CHECK_REFUSED(unpickled(view(0, {4}, {1}) + view(0, {5}, {1}, 5) + "\x86"), "two sizes");
}

TEST_CASE("a small file cannot take much memory or time") {
  CHECK_REFUSED(loaded("refused:cycle"), "contains itself");
  CHECK_REFUSED(loaded("refused:doubled"), "expands to more than");
  CHECK_REFUSED(loaded("refused:inflating"), "inflate past the limit");
  CHECK(unpickled("N" + repeated("\x85", 200)).metadata().size() == 1);
  CHECK_REFUSED(unpickled("N" + repeated("\x85", 50'000)), "more than 200 deep");
  // 2^60 empty lists, as a value and as a key.
  const std::string doubled = "]" + repeated("q\1h\1\x86", 60);
  CHECK_REFUSED(unpickled(doubled), "expands to more than");
  CHECK_REFUSED(unpickled("}" + doubled + "Ns"), "expands to more than");
  const std::string long_text = "X\0\0\1\0"s + std::string(1 << 16, 'x') + "q\1";
  CHECK_REFUSED(unpickled("(" + long_text + repeated("h\1", 1000) + "t"), "expands to more than");
  CHECK_REFUSED(unpickled("\x8D" + word(1LL << 40)), "cut short");
  CHECK(unpickled("K\7r\xFF\xFF\xFF\xFF"
                  "0j\xFF\xFF\xFF\xFF")
            .metadata()
            .at("0") == "7");
}

TEST_CASE("a damaged torch.save file is refused") {
  CHECK_REFUSED(loaded("refused:no_storage"), "storage of tensor \"0\" is missing");
  CHECK_REFUSED(loaded("refused:short"), "has 4 bytes");
  for (const char* damaged : {"h\1", "R", "N(\x85", "Nt", "}Na", "}(Nu", "NQ", "N)R", "Ix\n"}) {
    CHECK_REFUSED(unpickled(damaged), "the file is damaged");
  }
  std::string flipped = file("tensor:zip2");
  flipped[flipped.find("\0\0\xC0\x3F"s)] = 1;
  CHECK_REFUSED(sp::deserialize(flipped), "CRC");
  CHECK_REFUSED(sp::deserialize(file("tensor:stream2") + "x"), "more bytes");
  for (const std::string& whole : {file("tensor:zip2"), file("list:stream2")}) {
    int accepted = 0;
    for (std::size_t size = 0; size < whole.size(); ++size) {
      accepted += error_of([&] { sp::deserialize(whole.substr(0, size)); }) == "no error";
    }
    CHECK(accepted == 0);
  }
}

TEST_CASE("shards of any format are joined in the order of their index") {
  const Folder folder;
  REQUIRE(mkdir(folder.path("more").c_str(), 0700) == 0);
  folder.write("one.safetensors", shard({"a", "unlisted", "c"}));
  folder.write("more/two.bin", file("tensor:zip2"));
  const std::string index =
      index_of(R"("c":"one.safetensors","0":"more/two.bin","a":"one.safetensors")");
  const sp::TensorMap model = sp::load(folder.write("model.index.json", "\n " + index));
  CHECK(model.names() == Texts{"c", "0", "a", "unlisted"});
  CHECK(values(model.at("c")) == Numbers{'c'});
  CHECK(values(model.at("0")) == Numbers{1.5, 2.5});
  CHECK(model.metadata().at("format") == "pt");
  CHECK_REFUSED(sp::deserialize(index), "path of an index");
}

TEST_CASE("an index that does not match its shards is refused") {
  const Folder folder;
  folder.write("ab", shard({"a", "b"}));
  folder.write("bc", shard({"b", "c"}));
  const auto load = [&](const std::string& json) { sp::load(folder.write("index.json", json)); };
  CHECK_REFUSED(load(index_of(R"("a":"ab","c":"ab")")), "\"c\" is missing from its shard \"ab\"");
  CHECK_REFUSED(load(index_of(R"("a":"ab","b":"ab","c":"bc")")), "\"b\" is in two shards");
  CHECK_REFUSED(load(index_of(R"("a":"ab","a":"ab")")), "\"a\" twice");
  CHECK_REFUSED(load(index_of(R"("a":"gone")")), "gone", "No such file");
  CHECK_REFUSED(load(index_of(R"("a":"index.json")")), "holds no tensors itself");
  for (const std::string shard_name : {"1", "null", "[\"ab\"]", "{}"}) {
    CHECK_REFUSED(load(index_of("\"a\":" + shard_name)), "a file's name");
  }
  CHECK_REFUSED(load(R"({"weight_map":"ab"})"), "a file's name");
  CHECK_REFUSED(load(R"({"hidden_size":576})"), "without a weight_map");
  CHECK_REFUSED(load(R"({"weight_map":{"a":"ab")"), "not JSON");
}

TEST_CASE("a shard may leave the index's folder only as a link into Hugging Face's blobs") {
  const Folder cache;
  for (const char* name : {"blobs", "snapshots", "snapshots/main", "snapshots/main2"}) {
    REQUIRE(mkdir(cache.path(name).c_str(), 0700) == 0);
  }
  const auto link = [&](const std::string& target, const std::string& name) {
    REQUIRE(symlink(target.c_str(), cache.path("snapshots/main/" + name).c_str()) == 0);
  };
  const auto load_from = [&](const std::string& name) {
    return sp::load(cache.write("snapshots/main/own.json", index_of("\"a\":\"" + name + '"')));
  };
  cache.write("blobs/1", shard({"a"}));
  cache.write("blobs/2", index_of(R"("a":"shard")"));
  link("../../blobs/1", "shard");
  link("../../blobs/2", "index.json");
  CHECK(sp::load(cache.path("snapshots/main/index.json")).names() == Texts{"a"});
  CHECK(load_from("shard").names() == Texts{"a"});

  const std::string outside = cache.write("snapshots/main2/shard", shard({"a"}));
  for (const std::string& name : {outside, "../main2/shard"s, "x/../../main2/shard"s, ""s}) {
    CHECK_REFUSED(load_from(name), "inside its folder");
  }
  link(outside, "escape");
  link("../main2", "folder");
  CHECK_REFUSED(load_from("escape"), "outside its folder");
  CHECK_REFUSED(load_from("folder/shard"), "outside its folder");
  REQUIRE(symlink("/", cache.path("snapshots/blobs").c_str()) == 0);
  CHECK_REFUSED(load_from("escape"), "outside its folder");
}

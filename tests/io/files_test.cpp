#include <spool/dlpack.h>
#include <spool/io/files.h>
#include <spool/ops/creation.h>
#include <spool/runtime/runtime.h>
#include <spool/tensor/index.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tests/io/support.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

using sp::FileFormat;
using namespace std::string_literals;

namespace {

sp::Tensor only_tensor(const std::string& bytes) { return sp::deserialize(bytes).at("0"); }

void check_same(const sp::Tensor& a, const sp::Tensor& b) {
  CHECK(a.dtype() == b.dtype());
  CHECK(a.shape() == b.shape());
  CHECK(values(a) == values(b));
}

/// Little-endian.
template <class T, class... More>
std::string pack(T first, More... more) {
  std::string bytes(sizeof first, '\0');
  std::memcpy(bytes.data(), &first, sizeof first);
  if constexpr (sizeof...(more) > 0) bytes += pack(more...);
  return bytes;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data,
                const std::string& fortran_order = "False") {
  const std::string dict = "{'descr': " + descr + ", 'fortran_order': " + fortran_order +
                           ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + pack(static_cast<uint16_t>(dict.size())) + dict + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return pack(uint64_t{header.size()}) + header + data;
}

std::string mxnet(const Texts& records, const Texts& names = {}) {
  std::string bytes = pack(uint64_t{0x112}, uint64_t{0}, uint64_t{records.size()});
  for (const std::string& record : records) bytes += record;
  bytes += pack(uint64_t{names.size()});
  for (const std::string& name : names) bytes += pack(uint64_t{name.size()}) + name;
  return bytes;
}

void check_every_truncation_is_refused(const std::string& bytes) {
  int accepted = 0;
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    accepted += error_of([&] { sp::deserialize(bytes.substr(0, size)); }) == "no error";
  }
  CHECK(accepted == 0);
}

/// Makes writes past a size fail, as on a full disk, or else kill the process.
void limit_file_size(rlim_t bytes) {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = std::min(bytes, limit.rlim_max);
  setrlimit(RLIMIT_FSIZE, &limit);
}

}  // namespace

TEST_CASE("a TensorMap keeps its order") {
  sp::TensorMap map{{"z", sp::ones({1})}, {"a", sp::zeros({1})}};
  map["m"] = map["z"];
  sp::TensorMap copy = map;
  CHECK(copy.erase("z"));
  CHECK_FALSE(copy.erase("z"));
  CHECK(map.names() == Texts{"z", "a", "m"});
  CHECK(copy.names() == Texts{"a", "m"});
  CHECK(copy.at("m").data_ptr() == map.at("z").data_ptr());
  CHECK_REFUSED(map.at("mm"), "did you mean \"m\"");
  CHECK_REFUSED(map.insert("a", {}), "already");
}

TEST_CASE("every dtype and layout round-trips through every format") {
  const Folder folder;
  for (int code = 0; code < sp::detail::dtype_count; ++code) {
    const auto dtype = static_cast<sp::DType>(code);
    const sp::Tensor x = sp::arange(6).reshape({2, 3}).to(dtype);
    if (x.is_complex()) x.imag().copy_(x.real().div(7));
    const std::vector<sp::Tensor> layouts{x,
                                          x.t(),
                                          x[1],
                                          x[1].expand({2, 3}),
                                          x[1][2],
                                          x[sp::Slice(sp::none, sp::none, -1)],
                                          x[sp::Slice(0, 0)]};
    for (const std::string name : {"t.safetensors", "t.NPZ"}) {
      if (dtype == sp::bfloat16 && name == "t.NPZ") continue;
      sp::save(folder.path(name), layouts);
      const sp::TensorMap loaded = sp::load(folder.path(name));
      REQUIRE(loaded.size() == layouts.size());
      for (const auto& [key, tensor] : loaded) check_same(tensor, layouts[std::stoi(key)]);
    }
    if (dtype == sp::bfloat16) continue;
    for (const sp::Tensor& tensor : layouts) {
      check_same(only_tensor(sp::serialize(tensor, FileFormat::npy)), tensor);
    }
  }
  CHECK(folder.read("t.NPZ").starts_with("PK"));
  CHECK(sp::deserialize(sp::serialize({})).empty());
  CHECK(sp::deserialize(sp::serialize({}, FileFormat::npz)).empty());
}

TEST_CASE("a tensor is saved from any device and loaded to the CPU") {
  if (sp::device_count(sp::DeviceType::cuda) == 0) {
    MESSAGE("skipped: there is no GPU");
    return;
  }
  const sp::DeviceScope scope(sp::Device::cuda());
  const sp::Tensor x = sp::arange(6.0).reshape({2, 3}).t();
  const sp::Tensor loaded = only_tensor(sp::serialize(x));
  CHECK(loaded.device().is_cpu());
  check_same(loaded, x);
}

TEST_CASE("names, order and metadata are kept, and the format is detected from the content") {
  sp::TensorMap map{{"z/\"é\"\n", sp::ones({3}, {.dtype = sp::int8})},
                    {"a", sp::ones({2}, {.requires_grad = true})}};
  const Folder folder;
  const std::string misnamed = folder.write("m.npy", sp::serialize(map, FileFormat::npz));
  CHECK(sp::load(misnamed).names() == map.names());
  CHECK_REFUSED(sp::load_tensor(misnamed), "2 tensors");
  map.metadata()["note"] = "{\"a\": 1}";
  const sp::TensorMap loaded = sp::deserialize(sp::serialize(map));
  CHECK(loaded.names() == map.names());
  CHECK(loaded.metadata() == map.metadata());
  CHECK_FALSE(loaded.at("a").requires_grad());
  CHECK_REFUSED(sp::serialize(map, FileFormat::npz), "metadata");
}

TEST_CASE("what cannot be saved is refused") {
  const sp::Tensor x = sp::ones({1});
  CHECK_REFUSED(sp::serialize({x, x}, FileFormat::npy), "one tensor", ".npz");
  CHECK_REFUSED(sp::serialize(x.to(sp::bfloat16), FileFormat::npy), "bfloat16");
  CHECK_REFUSED(sp::serialize(sp::Tensor()), "undefined");
  CHECK_REFUSED(sp::serialize({{"__metadata__", x}}), "reserves");
  CHECK_REFUSED(sp::serialize({{"\xFF", x}}), "UTF-8");
  CHECK_REFUSED(sp::save("gs://bucket/x.npy", x), "URL", "serialize");
  CHECK_REFUSED(sp::load("ftp://host/x.npy"), "URL", "deserialize");
  const Folder folder;
  CHECK_REFUSED(sp::save(folder.path("no/x.npy"), x), "No such file");
  CHECK_REFUSED(sp::save(folder.path(""), x), "folder");
  CHECK_REFUSED(sp::load(folder.path("")), "folder");
}

TEST_CASE("an extension that names another format is refused, and nothing is written") {
  const sp::Tensor x = sp::ones({1});
  const Folder folder;
  for (const char* name : {"x.png", "x.CSV", "x.pt", "x.Pth", "x.pkl", "x.json", "x.txt", "x.h5",
                           "x.onnx", "x.npy.gz", "x.mat", "x.pth.tar"}) {
    CHECK_REFUSED(sp::save(folder.path(name), x), name, "another format", ".safetensors");
  }
  for (const char* name : {"t.xlsx", "t.csv.GZ", "t.npy"}) {
    CHECK_REFUSED(sp::write_csv(folder.path(name), sp::Table({{"a", x}})), name, "write a .csv");
  }
  CHECK(folder.file_count() == 0);
  for (const char* name : {"x", "x.bin", "x.ckpt", "x.params", "x.pt.1", "script"}) {
    sp::save(folder.path(name), x);
    CHECK(folder.read(name) == sp::serialize(x));
  }
  sp::save(folder.path("x.NPY"), x);
  CHECK(folder.read("x.NPY") == sp::serialize(x, FileFormat::npy));
}

TEST_CASE("a failed or killed save leaves the old file whole") {
  const sp::Tensor large = sp::tensor(Numbers(4096, 1));
  for (const std::string name : {"w.safetensors", "w.npy", "w.npz"}) {
    const Folder folder;
    sp::save(folder.path(name), sp::tensor({7}));
    const std::string before = folder.read(name);

    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    limit_file_size(1000);
    const std::string error = error_of([&] { sp::save(folder.path(name), large); });
    limit_file_size(RLIM_INFINITY);
    std::signal(SIGXFSZ, handler);
    check_mentions(error, {name.c_str(), "nothing was changed"});
    CHECK(folder.file_count() == 1);

    const pid_t child = fork();
    if (child == 0) {
      std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
      limit_file_size(1000);
      error_of([&] { sp::save(folder.path(name), large); });
      _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WIFSIGNALED(status));
    CHECK(folder.read(name) == before);
  }
}

TEST_CASE("a save goes through a link and keeps the permissions") {
  const Folder folder;
  const std::string target = folder.write("target", "old");
  REQUIRE(chmod(target.c_str(), 0660) == 0);
  REQUIRE(symlink("target", folder.path("link.npy").c_str()) == 0);
  sp::save(folder.path("link.npy"), sp::tensor({5}));
  CHECK(values(sp::load_tensor(target)) == Numbers{5});
  struct stat status {};
  stat(target.c_str(), &status);
  CHECK((status.st_mode & 0777) == 0660);
}

TEST_CASE("npy") {
  const std::string written = sp::serialize(sp::tensor({1.5F}), FileFormat::npy);
  CHECK(written == "\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }"s +
                       std::string(60, ' ') + "\n" + pack(1.5F));
  CHECK(values(only_tensor(npy("'|u1'", "(2L, 3L)", "\0\3\1\4\2\5"s, "True"))) ==
        Numbers{0, 1, 2, 3, 4, 5});
  CHECK(values(only_tensor(npy("'>i2'", "()", "\1\2"))) == Numbers{258});
  CHECK(values(only_tensor(npy("'>u2'", "(2,)", "\xFF\xFE\0\1"s))) == Numbers{65534, 1});
  CHECK(values(only_tensor(npy("'|b1'", "(1,)", "\7"))) == Numbers{1});
  CHECK_REFUSED(only_tensor(npy("'<u8'", "()", pack(UINT64_MAX))), "uint64");
  CHECK_REFUSED(only_tensor(npy("'|O'", "(1,)", "x")), "pickled");
  CHECK_REFUSED(only_tensor(npy("[('a', '<f4')]", "(1,)", "1234")), "structured");
  CHECK_REFUSED(only_tensor(npy("'<f4'", "(1000000000000,)", "")), "4000000000000 bytes");
  CHECK_REFUSED(only_tensor(npy("'<f4'", "(4294967296, 4294967296, 0)", "")), "impossible");
  CHECK_REFUSED(only_tensor(npy("'<f4'", "(-1,)", "")), "size -1");
  CHECK_REFUSED(only_tensor(npy("'<f4'", "(1,)" + std::string(10'000, ' '), "1234")), "limit");
  CHECK_REFUSED(only_tensor(written + written), "more bytes");
  check_every_truncation_is_refused(written);
}

TEST_CASE("npz") {
  std::string bytes = sp::serialize(sp::tensor({1.5F}), FileFormat::npz);
  check_every_truncation_is_refused(bytes);
  std::string flipped = bytes;
  flipped[flipped.find(pack(1.5F))] ^= 1;
  CHECK_REFUSED(sp::deserialize(flipped), "CRC");
  bytes.replace(bytes.rfind(".npy"), 4, ".pkl");
  CHECK_REFUSED(sp::deserialize(bytes), "0.pkl", "safetensors");
}

TEST_CASE("an npz whose directory and header name a member differently is refused") {
  const std::string bytes =
      sp::serialize({{"a", sp::ones({2})}, {"b", sp::ones({3})}}, FileFormat::npz);
  for (const std::size_t name : {bytes.find("b.npy"), bytes.rfind("b.npy")}) {
    std::string renamed = bytes;
    renamed[name] = 'c';
    CHECK_REFUSED(sp::deserialize(renamed), "b.npy", "c.npy", "damaged");
    CHECK_REFUSED(sp::load(Folder().write("x.npz", renamed)), "x.npz", "b.npy", "c.npy");
  }
}

TEST_CASE("an npz may keep its sizes and offsets in zip64 records") {
  const std::string small = sp::serialize(sp::tensor({1.5F}), FileFormat::npz);
  const std::size_t start = small.find("PK\1\2");
  std::string header = small.substr(start, 46);
  uint32_t size = 0;
  std::memcpy(&size, &header[20], sizeof size);
  header.replace(20, 8, 8, '\xFF').replace(30, 2, pack(uint16_t{28})).replace(42, 4, 4, '\xFF');
  header += "0.npy" + pack(uint16_t{1}, uint16_t{24}, uint64_t{size}, uint64_t{size}, uint64_t{0});
  std::string bytes = small.substr(0, start) + header;
  const uint64_t end = bytes.size();
  const uint64_t one = 1;
  bytes += "PK\6\6" + pack(uint64_t{44}, uint16_t{45}, uint16_t{45}, 0, 0, one, one, end - start,
                           uint64_t{start});
  bytes += "PK\6\7" + pack(0, end, 1) + "PK\5\6" + pack(0, -1, -1, -1, uint16_t{2}) + "hi";
  CHECK(values(only_tensor(bytes)) == Numbers{1.5});
  bytes[bytes.find("0.npy")] = '1';
  CHECK_REFUSED(only_tensor(bytes), "0.npy", "1.npy");
}

TEST_CASE("an unknown field of a safetensors entry is ignored") {
  for (const std::string value :
       {"1", "-1", "1.5", "null", "true", "\"F32\"", "[]", "[7,[8],\"x\"]", "{}",
        R"({"dtype":"F32","shape":[9],"a":{"data_offsets":[3,4]}})"}) {
    const std::string field = "\"note\":" + value;
    const sp::TensorMap loaded = sp::deserialize(
        safetensors(R"({"a":{)" + field + R"(,"dtype":"U8","shape":[1],"data_offsets":[0,1]},)" +
                        R"("b":{"dtype":"U8","shape":[1],"data_offsets":[1,2],)" + field +
                        R"(},"__metadata__":{"k":"v"}})",
                    "\1\2"));
    CHECK(loaded.names() == Texts{"a", "b"});
    CHECK(values(loaded.at("a")) == Numbers{1});
    CHECK(values(loaded.at("b")) == Numbers{2});
    CHECK(loaded.metadata().at("k") == "v");
  }
  CHECK_REFUSED(sp::deserialize(safetensors(R"({"a":{"note":1},"b":1})", "")), "may not have 1");
  CHECK_REFUSED(sp::deserialize(safetensors(R"({"a":{"note":1,"shape":{}}})", "")), "an object");
}

TEST_CASE("zeros may follow gzip data, and nothing else may") {
  const std::string bytes = gzip("\0\0\x08\1\0\0\0\1\7"s);
  for (const std::size_t count : {1, 512, 200'000}) {
    const std::string zeros(count, '\0');
    CHECK(values(only_tensor(bytes + zeros)) == Numbers{7});
    CHECK(summary(read(gzip("a\n1\n") + zeros + gzip("2\n") + zeros)) == "a integer 1|2");
    CHECK_REFUSED(only_tensor(bytes + zeros + "junk"), "gzip data is damaged");
  }
}

TEST_CASE("safetensors") {
  const auto entry = [](const std::string& name, const std::string& offsets) {
    return '"' + name + R"(":{"dtype":"U8","shape":[1],"data_offsets":)" + offsets + "}";
  };
  const auto file = [&](const std::string& name, const std::string& offsets) {
    return safetensors("{" + entry(name, offsets) + "," + entry("a", "[0,1]") + "}", "\1\2");
  };
  CHECK(values(sp::deserialize(file("b", "[1,2]")).at("b")) == Numbers{2});
  CHECK_REFUSED(sp::deserialize(file("a", "[1,2]")), "two tensors");
  CHECK_REFUSED(sp::deserialize(file("b", "[0,1]")), "data_offsets");
  CHECK_REFUSED(sp::deserialize(file("b", "[2,3]")), "data_offsets");
  CHECK_REFUSED(sp::deserialize(file("b", "[1,-2]")), "-2");
  CHECK_REFUSED(sp::deserialize(file("b", "[1,2]") + "x"), "more bytes");
  CHECK_REFUSED(sp::deserialize(safetensors(R"({"a":{"dtype":"F4"}})", "")), "F4");
  CHECK_REFUSED(sp::deserialize(safetensors(R"({"__metadata__":{"a":1}})", "")), "damaged");
  CHECK_REFUSED(sp::deserialize(pack(uint64_t{1} << 40) + "{}"), "limit");
  CHECK_REFUSED(sp::deserialize("a,b\n1,2\n3,4\n"), "read_csv");
  check_every_truncation_is_refused(file("b", "[1,2]"));
  // These lengths begin as gzip and MXNet's format do.
  for (const std::size_t size : {0x8B1F, 0x112}) {
    CHECK(sp::deserialize(safetensors("{}" + std::string(size - 2, ' '), "")).empty());
  }
}

TEST_CASE("IDX") {
  const std::string shorts = "\0\0\x0B\2\0\0\0\1\0\0\0\2\1\0\xFF\xFE"s;
  const sp::Tensor expected = sp::tensor({{256, -2}}, {.dtype = sp::int16});
  check_same(only_tensor(shorts), expected);
  check_same(sp::load_tensor(Folder().write("x.gz", gzip(shorts))), expected);
  check_same(only_tensor(gzip(shorts.substr(0, 5)) + gzip(shorts.substr(5))), expected);
  CHECK(values(only_tensor("\0\0\x0D\1\0\0\0\1\x3F\xC0\0\0"s)) == Numbers{1.5});
  CHECK_REFUSED(only_tensor(gzip("\0\0\x08\1\xFF\xFF\xFF\xFF"s)), "4294967295 bytes");
  CHECK_REFUSED(only_tensor("\0\0\x08\x21"s + std::string(200, '\0')), "32 axes");
  CHECK_REFUSED(only_tensor(gzip("a,b\n1,2\n")), "not IDX");
  check_every_truncation_is_refused(shorts);
  check_every_truncation_is_refused(gzip(shorts));
}

TEST_CASE("MXNet's records of every version") {
  const int64_t two = 2;
  const std::string floats = pack(1, 0, 0, 1.5F, 2.5F);  // device, dtype and elements
  const std::string bytes =
      mxnet({pack(1, 2) + floats, pack(0xF993FAC8, 1, two) + floats,
             pack(0xF993FAC9, 0, 1, two) + floats, pack(0xF993FACA, 0, 1, two) + floats,
             pack(0xF993FACA, 0, 0, 2, 0, 6, two), pack(0xF993FAC9, 0, 0), pack(0xF993FACA, 0, -1)},
            {"v0", "v1", "v2", "v3", "scalar", "none", "unknown"});
  const sp::TensorMap loaded = sp::deserialize(bytes);
  for (const char* name : {"v0", "v1", "v2", "v3"}) {
    check_same(loaded.at(name), sp::tensor({1.5F, 2.5F}));
  }
  check_same(loaded.at("scalar"), sp::tensor(2));
  CHECK(loaded.at("none").numel() == 0);
  CHECK(loaded.at("unknown").numel() == 0);
  CHECK(sp::deserialize(mxnet({pack(1, 2) + floats})).names() == Texts{"0"});
  CHECK_REFUSED(sp::deserialize(mxnet({pack(0xF993FAC9, 1)})), "sparse");
  CHECK_REFUSED(sp::deserialize(pack(uint64_t{0x112}, uint64_t{0}, UINT64_MAX)), "at most");
  check_every_truncation_is_refused(bytes);
}

TEST_CASE("complex numbers are stored as other programs expect") {
  CHECK(values(only_tensor(npy("'>c8'", "()", "\x3F\x80\0\0\xC0\0\0\0"s))) == Numbers{1, -2});
  const sp::Tensor z = only_tensor(npy("'<c16'", "(1,)", pack(0.1, 0.2)));
  check_mentions(sp::serialize(z), {R"("dtype":"F64","shape":[1, 2])", R"("complex":true)"});
  check_mentions(sp::serialize(z.to(sp::complex64)), {R"("dtype":"C64","shape":[1])"});
  DLManagedTensor* const exported = sp::to_dlpack(z);
  CHECK(exported->dl_tensor.dtype.code == kDLComplex);
  CHECK(exported->dl_tensor.dtype.bits == 128);
  check_same(sp::from_dlpack(exported), z);
}

TEST_CASE("DLPack shares memory both ways") {
  const sp::Tensor x = sp::arange(6.0).reshape({2, 3}).t();
  DLManagedTensor* const exported = sp::to_dlpack(x);
  CHECK(exported->dl_tensor.dtype.code == kDLFloat);
  CHECK(exported->dl_tensor.device.device_type == kDLCPU);
  CHECK(exported->dl_tensor.strides[1] == 3);
  const sp::Tensor back = sp::from_dlpack(exported);
  CHECK(back.data_ptr() == x.data_ptr());
  check_same(back, x);

  int16_t elements[] = {1, 2, 3};
  int64_t shape[] = {2};
  int released = 0;
  DLManagedTensor foreign{{elements, {kDLCPU, 0}, 1, {kDLInt, 16, 1}, shape, nullptr, 2},
                          &released,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  {
    const sp::Tensor view = sp::from_dlpack(&foreign).unsqueeze(0);
    CHECK(values(view) == Numbers{2, 3});
    CHECK(released == 0);
  }
  CHECK(released == 1);
  foreign.dl_tensor.byte_offset = 1;
  CHECK_REFUSED(sp::from_dlpack(&foreign), "aligned");
  foreign.dl_tensor.dtype.code = kDLUInt;
  CHECK_REFUSED(sp::from_dlpack(&foreign), "no dtype");
  CHECK(released == 3);
  CHECK_REFUSED(sp::to_dlpack(sp::from_blob(static_cast<const int16_t*>(elements), {3})),
                "read-only");
}

#include <spool/io/files.h>
#include <spool/io/formats/zip_writer.h>
#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/url.h>
#include <spool/ops/creation.h>
#include <tests/io/fs/server.h>

namespace io = sp::detail::io;

TEST_CASE("a sibling lies inside the folder") {
  CHECK(io::sibling_path("index.json", "a") == "a");
  CHECK(io::sibling_path("../m/index.json", "parts/a..b") == "../m/parts/a..b");
  CHECK(io::sibling_path("s3://bucket/m//index.json", "./a") == "s3://bucket/m//a");
  for (const char* name : {"", ".", "..", "../a", "a/../../b", "/a", "s3://bucket/a"}) {
    CHECK_REFUSED(io::sibling_path("m/index.json", name), "m/index.json", "inside its folder");
  }
}

TEST_CASE("a malformed URL is refused, and a secret in it is not quoted") {
  for (const char* path :
       {"s3://id:hunter2@bucket/a", "s3://id:a/hunter2@bucket/a", "s3://hunter2@bucket/a",
        "s3://bucket?hunter2", "s3://../a", "s3:///a", "hdfs://me:hunter2@nn.test/a",
        "hdfs://me:a/hunter2@nn.test/a", "hdfs://nn.test:99999/a", "hdfs:///a",
        "https://a.test/a?X-Amz-Signature=hunter2"}) {
    const std::string message = error_of([&] { io::check_path(path); });
    check_mentions(message, {"://...: "});
    CHECK(message.find("hunter2") == std::string::npos);
    // The extension is refused as well, and its message would quote the path.
    CHECK(error_of([&] { sp::save(path + std::string(".png"), sp::ones({1})); }) == message);
  }
  CHECK_REFUSED(io::check_path("hdfs://nn.test/caf\xE9"), "not UTF-8");
  CHECK_REFUSED(io::check_path("s3://bucket"), "names no file");
  CHECK_REFUSED(io::check_path("hdfs://nn.test/a/"), "folder");
  CHECK_REFUSED(io::check_path("hdfs://nn.test/a/../b"), "..");
  CHECK_REFUSED(io::check_path(std::string("s3://bucket/a\0b", 15)), "not the path");
}

TEST_CASE("no message quotes the query of a URL") {
  const CleanEnvironment environment;
  environment.set("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
  environment.set("AWS_MAX_ATTEMPTS", "1");
  environment.set("SPOOL_REMOTE_ATTEMPTS", "1");
  for (const std::string file : {"s3://bucket/x", "hdfs://127.0.0.1:9/x"}) {
    for (const std::string& end : Texts{"", ".png", "/", "/../a", "\xE9", {'\0'}}) {
      const std::string url = std::string(file).append("?X-Amz-Signature=hunter2").append(end);
      for (const std::string& message :
           {error_of([&] { sp::load(url); }), error_of([&] { sp::save(url, sp::ones({1})); }),
            error_of([&] { sp::read_csv(url); }),
            error_of([&] { sp::write_csv(url, read("a\n1")); }),
            error_of([&] { io::sibling_path(url, url); })}) {
        CAPTURE(message);
        CHECK(message.find(file + "?...") != std::string::npos);
        CHECK(message.find("hunter2") == std::string::npos);
      }
    }
  }
  CHECK(io::shown_path("folder/what?.csv") == "folder/what?.csv");
  CHECK(io::without_queries("Why? No /x?a=b/c or /x%3Fa%3Db") == "Why? No /x?... or /x%3F...");
}

TEST_CASE("local files go through the same functions") {
  const Folder folder;
  check_every_function(folder.path(""));
}

TEST_CASE("a zip archive of 65,535 members or more ends in zip64 records") {
  const std::string npy = sp::serialize(sp::ones({1}), sp::FileFormat::npy);
  io::MemorySink sink("zip");
  io::ZipWriter zip(sink);
  for (int i = 0; i < 65'537; ++i) zip.add(std::to_string(i) + ".npy", {npy});
  zip.finish();
  CHECK(sp::deserialize(sink.take()).size() == 65'537);
}

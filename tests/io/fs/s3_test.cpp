#include <spool/io/files.h>
#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/s3.h>
#include <spool/ops/creation.h>
#include <sys/wait.h>
#include <tests/io/fs/server.h>
#include <unistd.h>

#include <atomic>

namespace io = sp::detail::io;

namespace {

constexpr auto npos = std::string::npos;
const std::string url = "s3://bucket/key";
const std::string secret = "wJalr/secret+key";
const std::string token = "Fwo/session+token=";
// How the server's log and interceptions name the steps of an upload.
const std::string start = "POST /bucket/key?uploads=";
const std::string part = "partNumber=";
const std::string completion = "POST /bucket/key?uploadId";

HttpResponse error(int status, const std::string& code, const std::string& message = "") {
  return {status, "<?xml version=\"1.0\"?>\n <Error><Code>" + code + "</Code><Message>" + message +
                      "</Message></Error>"};
}

/// Three parts.
const std::string& large() {
  static const std::string bytes = pattern(16 * mebibyte + 5);
  return bytes;
}

/// As much of S3 as spool uses. `./run remote` checks the signatures against a real server.
struct S3 {
  struct Object {
    std::string bytes;
    Fields headers;
  };

  S3() {
    environment.set("AWS_ENDPOINT_URL", "http://" + server.address());
    environment.set("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE");
    environment.set("AWS_SECRET_ACCESS_KEY", secret);
    environment.set("AWS_SESSION_TOKEN", token);
  }

  void put(const std::string& bytes, const std::string& path = "/bucket/key",
           const std::string& save = "another") {
    objects[path] = {
        bytes,
        {{"ETag", "\"v" + std::to_string(++versions) + "\""}, {"x-amz-meta-spool-save", save}}};
  }
  bool holds(const std::string& bytes) { return objects["/bucket/key"].bytes == bytes; }

  HttpResponse get(const HttpRequest& request) {
    if (!objects.contains(request.path)) return error(404, "NoSuchKey", "It does not exist.");
    const auto& [bytes, headers] = objects[request.path];
    const std::string wanted = request.header("if-match"), range = request.header("range");
    if (!wanted.empty() && wanted != headers.at("ETag")) return error(412, "PreconditionFailed");
    if (range.empty()) return {200, bytes, headers};
    const std::size_t first = std::stoul(range.substr(6));
    const std::size_t last = std::stoul(range.substr(range.find('-') + 1));
    if (first >= bytes.size()) return error(416, "InvalidRange");
    HttpResponse response{206, bytes.substr(first, last + 1 - first), headers};
    response.headers["Content-Range"] = "bytes " + std::to_string(first) + "-" +
                                        std::to_string(first + response.body.size() - 1) + "/" +
                                        std::to_string(bytes.size());
    return response;
  }

  HttpResponse handle(const HttpRequest& request) {
    if (request.method == "GET" || request.method == "HEAD") return get(request);
    const std::string save = request.header("x-amz-meta-spool-save");
    if (request.query.empty()) {
      put(request.body, request.path, save);
      return {};
    }
    if (request.query.contains("uploads")) {
      const std::string id = "a+b/c=" + std::to_string(++versions);
      uploads[id]["save"] = save;
      return {200, "<InitiateMultipartUploadResult><UploadId>" + id +
                       "</UploadId></InitiateMultipartUploadResult>"};
    }
    const std::string id = request.parameter("uploadId");
    if (!uploads.contains(id)) return error(404, "NoSuchUpload");
    if (request.method == "PUT") {
      uploads[id][request.parameter("partNumber")] = request.body;
      return {200, "", {{"ETag", "\"p" + request.parameter("partNumber") + "\""}}};
    }
    if (request.method == "POST") {
      std::string bytes;
      for (std::size_t i = 1; i < uploads[id].size(); ++i) {
        const std::string n = std::to_string(i);
        if (request.body.find(n + "</PartNumber><ETag>\"p" + n + "\"</ETag>") == npos) {
          return error(400, "InvalidPart");
        }
        bytes += uploads[id][n];
      }
      put(bytes, request.path, uploads[id]["save"]);
    }
    uploads.erase(id);
    return {200, " <CompleteMultipartUploadResult></CompleteMultipartUploadResult>"};
  }

  /// Does the work, and cuts the reply.
  HttpServer::Handler cut_after(std::size_t bytes, bool stalls = false) {
    return [=, this](const HttpRequest& request) {
      HttpResponse response = handle(request);
      response.cut_after = bytes;
      response.stalls = stalls;
      return response;
    };
  }
  HttpServer::Handler ignoring(const std::string& header) {
    return [=, this](HttpRequest request) {
      request.headers.erase(header);
      return handle(request);
    };
  }

  CleanEnvironment environment;
  std::map<std::string, Object> objects;
  /// The parts of each, by number.
  std::map<std::string, Fields> uploads;
  int versions = 0;
  HttpServer server{[this](const HttpRequest& request) { return handle(request); }};
};

}  // namespace

TEST_CASE_FIXTURE(S3, "S3: every function that takes a path takes a URL") {
  check_every_function("s3://bucket/run/");
  CHECK(objects.size() == 9);
}

TEST_CASE_FIXTURE(S3, "S3: requests are signed, and carry the token but not the secret") {
  environment.set("AWS_REGION", "eu-west-3");
  write_file(url, "abc");
  CHECK(read_file(url) == "abc");
  REQUIRE(server.requests().size() == 2);
  for (const HttpRequest& request : server.requests()) {
    check_mentions(request.header("authorization"),
                   {"AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/", "/eu-west-3/s3/aws4_request",
                    "x-amz-content-sha256;", "x-amz-security-token"});
    CHECK(request.header("x-amz-content-sha256") == "UNSIGNED-PAYLOAD");
    CHECK(request.header("x-amz-security-token") == token);
    for (const auto& [name, value] : request.headers) CHECK(value.find(secret) == npos);
  }
}

TEST_CASE_FIXTURE(S3, "S3: without credentials a request is anonymous") {
  environment.set("AWS_ACCESS_KEY_ID", "");
  environment.set("AWS_SECRET_ACCESS_KEY", "");
  put("public");
  CHECK(read_file(url) == "public");
  CHECK(server.requests().at(0).header("authorization").empty());
  CHECK(server.requests().at(0).header("x-amz-security-token").empty());
  server.intercept("GET", 1, error(403, "AccessDenied"));
  CHECK_REFUSED(read_file(url), "403 AccessDenied", "no credentials were found");
}

TEST_CASE_FIXTURE(S3, "S3: any key reaches the server as it is") {
  for (const std::string key : {"a b+c", "100%25%", "date=1&x", "a?b#c", "é/模型", "../up",
                                "a/../b", "./a", "a//b", "/a", "a/", "u:p@h", "a\r\nb", "~*'(\\"}) {
    write_file("S3://bucket/" + key, key);
    CHECK(objects["/bucket/" + key].bytes == key);
    CHECK(read_file("s3://bucket/" + key) == key);
  }
  CHECK(server.count("PUT /bucket/a%20b%2Bc") == 1);
  CHECK(server.count("PUT /bucket/date%3D1%26x") == 1);
}

TEST_CASE_FIXTURE(S3, "S3: a save that the server takes for a folder is an error") {
  server.intercept("PUT", always, [&](HttpRequest request) {
    request.body.clear();
    return handle(request);
  });
  CHECK_REFUSED(write_file("s3://bucket/run/", "abc"), "folder", "add a file's name");
  CHECK_REFUSED(write_file("s3://bucket/run\\", "abc"), "folder");
}

TEST_CASE_FIXTURE(S3, "S3: sizes around a block and a part") {
  for (const std::size_t size :
       {0 * mebibyte, std::size_t{1}, mebibyte, mebibyte + 1, 8 * mebibyte, 8 * mebibyte + 1}) {
    const std::string bytes = large().substr(0, size);
    write_file(url, bytes);
    CHECK(holds(bytes));
    CHECK((read_file(url) == bytes));
    CHECK(server.count(part) == (size > 8 * mebibyte ? 2 : 0));
  }
  put("");
  CHECK_REFUSED(sp::load(url), "it is empty");
  CHECK_REFUSED(sp::load("s3://bucket/none"), "s3://bucket/none", "404 NoSuchKey",
                "does not exist");
}

TEST_CASE_FIXTURE(S3, "S3: parts leave as they fill, and an upload that is dropped is aborted") {
  put("old");
  auto sink = io::open_sink(url);
  sink->write(large());
  CHECK(server.count(part) == 2);
  CHECK(uploads.size() == 1);
  server.intercept("DELETE", 1, error(503, "SlowDown"));
  sink.reset();
  CHECK(uploads.empty());
  CHECK(holds("old"));
}

TEST_CASE("S3: 10,000 parts of legal sizes hold 5 TiB") {
  int64_t total = 0;
  bool is_lean = true;
  for (int64_t i = 0; i < io::max_s3_parts; total += io::s3_part_size(i++)) {
    is_lean &= io::s3_part_size(i) <= std::max<int64_t>(8 << 20, total / 500);
  }
  CHECK(is_lean);
  CHECK(total >= int64_t{5} << 40);
  CHECK(io::s3_part_size(0) >= 5 << 20);
  CHECK(io::s3_part_size(io::max_s3_parts - 1) <= int64_t{5} << 30);
}

TEST_CASE_FIXTURE(S3, "S3: every step is retried") {
  for (const HttpResponse& fault :
       {error(503, "SlowDown"), HttpResponse{500, "<html>"}, error(400, "RequestTimeout"),
        HttpResponse::cut(), HttpResponse{.cut_after = 25}, error(200, "InternalError")}) {
    CAPTURE(fault.status);
    // libcurl itself repeats a request once, if a connection that it reused is closed.
    const int times = fault.cut_after == 0 ? 2 : 1;
    for (const std::string& step : {start, part + "2", completion}) {
      server.intercept(step, times, fault);
    }
    write_file(url, large());
    CHECK(holds(large()));
    CHECK(uploads.empty());
    server.intercept("PUT", 1, fault);
    write_file(url, large().substr(0, 2 * mebibyte));
    if (!fault.body.empty() && fault.status == 200) continue;  // to a GET, that is the object
    server.intercept("GET", 1, fault);
    server.intercept("GET", 1, fault, 1);
    CHECK((read_file(url) == large().substr(0, 2 * mebibyte)));
  }
}

TEST_CASE_FIXTURE(S3, "S3: attempts are limited, and a refusal is not repeated") {
  environment.set("AWS_MAX_ATTEMPTS", "3");
  server.intercept("GET", always, error(503, "SlowDown"));
  CHECK_REFUSED(read_file(url), "3 attempts", "503 SlowDown", "AWS_MAX_ATTEMPTS");
  CHECK(server.count("GET") == 3);
  server.intercept("PUT", always, error(403, "AccessDenied"));
  CHECK_REFUSED(write_file(url, "x"), "403 AccessDenied", "nothing was changed");
  CHECK(server.requests().size() == 4);
}

TEST_CASE_FIXTURE(S3, "S3: a download goes on from where it was cut") {
  environment.set("AWS_MAX_ATTEMPTS", "1");
  const std::string bytes = pattern(3 * mebibyte);
  put(bytes);
  server.intercept("GET", always, cut_after(300'001));
  CHECK((read_file(url) == bytes));
  CHECK(server.count("GET") == 11);
}

TEST_CASE_FIXTURE(S3, "S3: a stalled server times out") {
  environment.set("SPOOL_REMOTE_TIMEOUT", "1");
  put("abc");
  server.intercept("GET", always, cut_after(0, true));
  CHECK_REFUSED(read_file(url), "2 attempts", "timed out", "SPOOL_REMOTE_TIMEOUT");
}

TEST_CASE_FIXTURE(S3, "S3: a failed save leaves the old object and aborts its upload") {
  environment.set("AWS_MAX_ATTEMPTS", "2");
  put("old");
  const auto check_save = [&](const std::string& step, const HttpResponse& fault, const char* why) {
    server.intercept(step, always, fault);
    CHECK_REFUSED(write_file(url, large()), "s3://bucket/key: cannot write it", why);
    CHECK(holds("old"));
    CHECK(uploads.empty());
  };
  SUBCASE("at the start") { check_save(start, error(403, "AccessDenied"), "nothing was changed"); }
  SUBCASE("in a part") { check_save(part + "2", error(503, "SlowDown"), "nothing was changed"); }
  SUBCASE("in the last part") { check_save(part + "3", HttpResponse::cut(), "2 attempts"); }
  SUBCASE("by a part without an ETag") { check_save(part, {}, "incomplete"); }
  SUBCASE("inside a 200") { check_save(completion, error(200, "InvalidPart"), "InvalidPart"); }
  SUBCASE("inside every 200") { check_save(completion, error(200, "InternalError"), "Internal"); }
  SUBCASE("by a 200 of blanks") { check_save(completion, {200, "  "}, "incomplete"); }
  SUBCASE("by a tensor that the format refuses") {
    const sp::TensorMap map{{"a", sp::zeros({3 << 20})},
                            {"b", sp::zeros({1}, {.dtype = sp::bfloat16})}};
    CHECK_REFUSED(sp::save(url + ".npz", map), "bfloat16");
    CHECK(server.count(part) == 1);
    CHECK(uploads.empty());
    CHECK(objects.size() == 1);
  }
}

TEST_CASE_FIXTURE(S3, "S3: a completion whose reply was lost") {
  SUBCASE("succeeds if the object is this save's") {
    for (const std::size_t bytes : {0, 50}) {
      put("old");
      server.intercept(completion, 1, cut_after(bytes));
      write_file(url, large());
      CHECK(holds(large()));
    }
  }
  SUBCASE("fails if it is another's, even of the same size") {
    put(pattern(large().size(), 1));
    server.intercept(completion, 1, [&](const HttpRequest&) {
      uploads.clear();
      return HttpResponse::cut();
    });
    CHECK_REFUSED(write_file(url, large()), "NoSuchUpload", "the old one");
  }
}

TEST_CASE_FIXTURE(S3, "S3: an object that changes during a load is an error") {
  const sp::Tensor x = sp::arange(400'000);
  SUBCASE("by If-Match") {}
  SUBCASE("where If-Match is ignored") { server.intercept("GET", always, ignoring("if-match"), 1); }
  for (const auto format : {sp::FileFormat::safetensors, sp::FileFormat::npz}) {
    put(sp::serialize(x, format));
    const auto file = io::open_source(url);
    put(sp::serialize(x, format));
    CHECK_REFUSED(file->read_string(*file->size(), ""), "s3://bucket/key", "changed");
    objects.clear();
    CHECK_REFUSED(file->read_string(2 * mebibyte, ""), "removed");
  }
}

TEST_CASE_FIXTURE(S3, "S3: a change is not reported as damage, whichever reader meets it") {
  const sp::Tensor x = sp::arange(400'000);
  for (const std::string name : {"x.safetensors", "x.npz", "x.csv"}) {
    const std::string path = "s3://bucket/" + name;
    name == "x.csv" ? sp::write_csv(path, sp::Table({{"x", x}})) : sp::save(path, x);
    server.intercept("GET /bucket/" + name, always, error(412, "PreconditionFailed"), 1);
    CHECK_REFUSED(name == "x.csv" ? sp::read_csv(path).num_rows() : sp::load(path).size(),
                  "changed");
  }
}

TEST_CASE_FIXTURE(S3, "S3: many small tensors take few requests, each tied to the ETag") {
  const std::vector<sp::Tensor> tensors(20'000, sp::arange(30));
  for (const auto format : {sp::FileFormat::safetensors, sp::FileFormat::npz}) {
    put(sp::serialize(tensors, format));
    const std::size_t before = server.requests().size();
    CHECK((sp::serialize(sp::load(url), format) == objects["/bucket/key"].bytes));
    const std::vector<HttpRequest> requests = server.requests();
    CHECK(requests.size() - before < 40);
    for (std::size_t i = before + 1; i < requests.size(); ++i) {
      CHECK(requests[i].header("if-match") == objects["/bucket/key"].headers["ETag"]);
    }
  }
}

TEST_CASE_FIXTURE(S3, "S3: a server that ignores Range, or gives no ETag, gives no wrong bytes") {
  put(pattern(2 * mebibyte));
  SUBCASE("the whole object") {
    server.intercept("GET", always, ignoring("range"));
    CHECK_REFUSED(read_file(url), "honours the Range header");
    for (const char* small : {"abc", ""}) {
      put(small);
      CHECK(read_file(url) == small);
    }
  }
  SUBCASE("another range") {
    server.intercept("GET", always, [&](HttpRequest request) {
      request.headers["range"] = "bytes=0-99";
      return handle(request);
    });
    CHECK_REFUSED(read_file(url), "from byte 100");
  }
  SUBCASE("no ETag") {
    objects["/bucket/key"].headers.clear();
    CHECK_REFUSED(read_file(url), "no ETag");
  }
}

TEST_CASE_FIXTURE(S3, "S3: a redirect may correct the region, and is never followed") {
  HttpServer elsewhere([](const HttpRequest&) { return HttpResponse(); });
  const std::string location = "http://" + elsewhere.address() + "/bucket/key";
  put("abc");
  server.intercept("GET", 1,
                   {301, "", {{"Location", location}, {"x-amz-bucket-region", "ap-south-1"}}});
  CHECK(read_file(url) == "abc");
  check_mentions(server.requests().back().header("authorization"), {"/ap-south-1/s3/"});

  server.intercept("POST", 1, {400, "<Error><Region>eu-north-1</Region></Error>"});
  write_file(url, large());
  check_mentions(server.requests().back().header("authorization"), {"/eu-north-1/s3/"});

  server.intercept("", always,
                   {307, "", {{"Location", location}, {"x-amz-bucket-region", "a.b/"}}});
  CHECK_REFUSED(read_file(url), "307", "AWS_REGION");
  CHECK_REFUSED(write_file(url, "x"), "307", "nothing was changed");
  CHECK(elsewhere.requests().empty());
}

TEST_CASE_FIXTURE(S3, "S3: a secret that the server echoes is not in the message") {
  server.intercept("GET", 1, [](const HttpRequest& request) {
    return error(403, "Bad" + secret,
                 "The token " + token + " or Fwo%2Fsession%2Btoken%3D is not valid for " +
                     request.header("authorization"));
  });
  const std::string message = error_of([] { read_file(url); });
  check_mentions(message, {"403", "The token *** or *** is not valid"});
  for (const char* hidden : {"wJalr", "Fwo", "AKIDEXAMPLE", "Signature="}) {
    CHECK(message.find(hidden) == npos);
  }
  server.intercept("GET", 1, {403, "<html>" + token});
  CHECK(error_of([] { read_file(url); }).find("Fwo") == npos);
}

TEST_CASE_FIXTURE(S3, "S3: threads share a source, and a forked child opens its own") {
  const std::string bytes = pattern(6 * mebibyte);
  put(bytes);
  const auto file = io::open_source(url);
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads;
  for (std::size_t t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (std::size_t i = 0; i < 12; ++i) {
        const std::size_t offset = (t * 12 + i) * 999'983 % (bytes.size() + 500'000);
        std::string got(std::size_t{7} << (i * 3 / 2 + t), '\0');
        got.resize(file->read_at(static_cast<int64_t>(offset), got.data(), std::ssize(got)));
        const std::size_t asked = std::size_t{7} << (i * 3 / 2 + t);
        wrong += got != bytes.substr(std::min(offset, bytes.size()), asked);
      }
      write_file(url + std::to_string(t), "thread");
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  CHECK(objects.size() == 5);

  const pid_t child = fork();
  if (child == 0) _exit(error_of([] { write_file(url, read_file(url + "0")); }) != "no error");
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(read_file(url) == "thread");
}

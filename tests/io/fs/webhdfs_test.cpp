#include <pwd.h>
#include <spool/io/fs/paths.h>
#include <spool/io/fs/remote/webhdfs.h>
#include <tests/io/fs/server.h>
#include <unistd.h>

namespace io = sp::detail::io;

namespace {

HttpResponse exception(int status, const std::string& name) {
  return {status, R"({"RemoteException":{"exception":")" + name +
                      R"(","message":"It went wrong.\n\tat org.apache"}})"};
}

/// A NameNode and a DataNode, as far as spool uses them.
struct Hdfs {
  struct File {
    std::string bytes;
    int id = 0;
    std::string permission = "755";
    std::string type = "FILE";
  };

  static std::string path_of(const HttpRequest& request) {
    return request.path.substr(std::string("/webhdfs/v1").size());
  }

  HttpResponse handle_name(const HttpRequest& request) {
    const std::string path = path_of(request), op = request.parameter("op");
    if (op != "CREATE" && !files.contains(path)) return exception(404, "FileNotFoundException");
    if (op == "CREATE" || op == "OPEN") {
      return {307, "", {{"Location", "http://" + data_node.address() + request.target}}};
    }
    const File file = files[path];
    if (op == "GETFILESTATUS") {
      return {200, R"({"FileStatus":{"modificationTime":1,"fileId":)" + std::to_string(file.id) +
                       R"(,"length":)" + std::to_string(file.bytes.size()) + R"(,"permission":")" +
                       file.permission + R"(","type":")" + file.type + "\"}}"};
    }
    files.erase(path);
    if (op == "DELETE") return {200, R"({"boolean":true})"};
    files[request.parameter("destination")] = file;
    return {};
  }

  HttpResponse handle_data(const HttpRequest& request) {
    if (request.method == "GET") {
      const std::string& bytes = files[path_of(request)].bytes;
      const std::size_t offset = std::stoul(request.parameter("offset"));
      if (offset > bytes.size()) return exception(403, "IOException");
      return {200, bytes.substr(offset, std::stoul(request.parameter("length")))};
    }
    File& file = files[path_of(request)] = {request.body, ++ids};
    if (request.query.contains("permission")) file.permission = request.parameter("permission");
    return {201};
  }

  bool holds_only(const std::string& bytes) {
    return files.size() == 1 && files["/dir/file"].bytes == bytes;
  }

  CleanEnvironment environment;
  std::map<std::string, File> files = {{"/dir/file", {"old"}}};
  int ids = 0;
  HttpServer data_node{[this](const HttpRequest& request) { return handle_data(request); }};
  HttpServer name_node{[this](const HttpRequest& request) { return handle_name(request); }};
  const std::string root = "hdfs://" + name_node.address() + "/";
  const std::string url = root + "dir/file";
};

}  // namespace

TEST_CASE_FIXTURE(Hdfs, "HDFS: every function that takes a path takes a URL") {
  files.clear();
  check_every_function("web" + root + "run/");
  CHECK(files.size() == 9);
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: a draft replaces the file in one step, and keeps its permissions") {
  files["/dir/file"].permission = "600";
  environment.set("TMPDIR", environment.home.path(""));
  for (const std::string& bytes : {pattern(3 * mebibyte), std::string()}) {
    write_file(url, bytes);
    CHECK(holds_only(bytes));
    CHECK((read_file(url) == bytes));
  }
  CHECK(files["/dir/file"].permission == "600");
  CHECK(data_node.count("PUT /webhdfs/v1/dir/.spool-") == 2);
  CHECK(name_node.count("RENAME&renameoptions=OVERWRITE") == 2);
  CHECK(name_node.count("DELETE") == 0);
  CHECK(environment.home.file_count() == 0);
  environment.set("TMPDIR", environment.home.path("none"));
  CHECK_REFUSED(write_file(url, "x"), "TMPDIR", "No such file");
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: names and users") {
  for (const std::string name : {"a b+c/100%25%", "date=1&x/a?b#c", "é/模型"}) {
    write_file(root + name, name);
    CHECK(files["/" + name].bytes == name);
    CHECK(read_file(root + "/./" + name) == name);
  }
  const auto user_of = [&](const std::string& path) {
    read_file(path);
    return name_node.requests().back().parameter("user.name");
  };
  const passwd* const login = getpwuid(geteuid());
  const std::string login_name = login != nullptr ? login->pw_name : "";
  CHECK(user_of(url) == login_name);
  environment.set("HADOOP_USER_NAME", "etl&co");
  CHECK(user_of(url) == "etl&co");
  CHECK(user_of("hdfs://ada@" + name_node.address() + "/dir/file") == "ada");

  CHECK(io::webhdfs_url(io::parse_remote_path("hdfs://nn.test/a"), "a", "OPEN") ==
        "http://nn.test:9870/webhdfs/v1/a?op=OPEN");
  CHECK(io::webhdfs_url(io::parse_remote_path("hdfs://[::1]:50070/a"), "a", "OPEN") ==
        "http://[::1]:50070/webhdfs/v1/a?op=OPEN");
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: a DataNode that decodes a path twice gives no other file") {
  data_node.intercept("", always, [&](HttpRequest request) {
    request.path = io::percent_decode(request.path);
    return handle_data(request);
  });
  CHECK_REFUSED(write_file(root + "a%20b/file", "new"), "misreads a %");
  CHECK(holds_only("old"));
  write_file(root + "dir/fil%65", "new");
  CHECK_REFUSED(read_file(root + "dir/fil%65"), "\"/dir/file\" in its place");
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: what cannot be opened says why") {
  files["/dir"].type = "DIRECTORY";
  CHECK_REFUSED(write_file(root + "dir", "x"), "it is a folder");
  CHECK_REFUSED(read_file(root + "dir"), "it is a folder");
  CHECK(name_node.count("PUT") == 0);
  CHECK_REFUSED(read_file(root + "none"), "/none", "no such file");
  name_node.intercept("", 1, {401, "<html>", {{"WWW-Authenticate", "Negotiate"}}});
  CHECK_REFUSED(read_file(url), "Kerberos");
  name_node.intercept("", 1, {404, "This is an IPC port."});
  CHECK_REFUSED(read_file(url), "HTTP port");
  name_node.intercept("OPEN", 1, exception(403, "AccessControlException"));
  CHECK_REFUSED(read_file(url), "AccessControlException (It went wrong.)", "HADOOP_USER_NAME");
  name_node.intercept("OPEN", 1,
                      {307, "", {{"Location", "file://" + environment.home.write("f", "abc")}}});
  CHECK_REFUSED(read_file(url), "307");
  data_node.intercept("OPEN", 1, {200, "more than was asked for"});
  CHECK_REFUSED(read_file(url), "did not send the range");
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: every step is retried") {
  const std::string bytes = pattern(2 * mebibyte);
  for (const HttpResponse& fault :
       {HttpResponse{503}, HttpResponse{.cut_after = 9}, exception(403, "RetriableException")}) {
    for (const char* op : {"GETFILESTATUS", "CREATE", "RENAME"}) name_node.intercept(op, 1, fault);
    for (const char* op : {"CREATE", "OPEN"}) data_node.intercept(op, 1, fault);
    write_file(url, bytes);
    CHECK(holds_only(bytes));
    CHECK((read_file(url) == bytes));
  }
  data_node.intercept("OPEN", always, [&](const HttpRequest& request) {
    HttpResponse response = handle_data(request);
    response.cut_after = 300'001;
    return response;
  });
  CHECK((read_file(url) == bytes));
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: a failed save leaves the old file and no draft") {
  environment.set("SPOOL_REMOTE_ATTEMPTS", "2");
  const auto storing_a_part = [&](const HttpResponse& response) {
    return [this, response](HttpRequest request) {
      request.body.resize(1);
      handle_data(request);
      return response;
    };
  };
  const char* reason = "nothing was changed";
  SUBCASE("a cut upload") { data_node.intercept("", always, storing_a_part(HttpResponse::cut())); }
  SUBCASE("a short draft") { data_node.intercept("", always, storing_a_part({201})); }
  SUBCASE("false inside a 200") { name_node.intercept("RENAME", 1, {200, R"({"boolean":false})"}); }
  SUBCASE("a refused rename") { name_node.intercept("RENAME", 1, exception(403, "IOException")); }
  SUBCASE("a rename that is never answered") {
    name_node.intercept("RENAME", always, HttpResponse::cut());
    reason = "the old one";
  }
  CHECK_REFUSED(write_file(url, "new"), "/dir/file: cannot write it", reason);
  CHECK(holds_only("old"));
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: a rename whose reply was lost succeeds") {
  for (const std::size_t bytes : {0, 9}) {
    name_node.intercept("RENAME", 1, [&](const HttpRequest& request) {
      handle_name(request);
      return HttpResponse{.cut_after = bytes};
    });
    write_file(url, std::to_string(bytes));
    CHECK(holds_only(std::to_string(bytes)));
  }
}

TEST_CASE_FIXTURE(Hdfs, "HDFS: a file that changes during a load is an error") {
  files["/dir/file"].bytes = pattern(3 * mebibyte);
  const auto file = io::open_source(url);
  file->read_string(10, "the start");
  SUBCASE("replaced") { files["/dir/file"].id = 7; }
  SUBCASE("appended to") { files["/dir/file"].bytes += "x"; }
  SUBCASE("truncated") { files["/dir/file"].bytes.resize(1); }
  SUBCASE("removed") { files.clear(); }
  CHECK_REFUSED(file->read_string(file->remaining(), "the rest"), "/dir/file", "changed");
}

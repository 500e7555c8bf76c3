// Nothing here opens a URL, so AWS's own addresses are only compared as text.

#include <spool/io/fs/remote/s3_settings.h>
#include <tests/io/fs/server.h>

#include <filesystem>

using sp::detail::io::S3Settings;

namespace {

S3Settings settings() { return S3Settings::read("s3://bucket/key"); }

std::string credentials() {
  const S3Settings found = settings();
  return found.key_id + "|" + found.secret_key + "|" + found.session_token;
}

std::string url_of(const std::string& bucket) { return settings().object_url(bucket, "a b/c"); }

struct AwsFiles : CleanEnvironment {
  AwsFiles() { std::filesystem::create_directory(home.path(".aws")); }
};

}  // namespace

TEST_CASE_FIXTURE(AwsFiles, "S3's address") {
  CHECK(credentials() == "||");
  CHECK(url_of("data") == "https://data.s3.us-east-1.amazonaws.com/a%20b/c");
  CHECK(url_of("my.data") == "https://s3.us-east-1.amazonaws.com/my.data/a%20b/c");
  CHECK(url_of("Old") == "https://s3.us-east-1.amazonaws.com/Old/a%20b/c");
  CHECK(url_of("old_data") == "https://s3.us-east-1.amazonaws.com/old_data/a%20b/c");

  home.write(".aws/config", "[default]\nregion = cn-north-1\ns3 =\n  addressing_style = path\n");
  CHECK(url_of("data") == "https://s3.cn-north-1.amazonaws.com.cn/data/a%20b/c");
  set("AWS_DEFAULT_REGION", "eu-west-1");
  CHECK(settings().region == "eu-west-1");
  set("AWS_REGION", "eu-west-2");
  CHECK(settings().region == "eu-west-2");

  home.write(".aws/config",
             "[default]\nendpoint_url = https://one.test\ns3 =\n\taddressing_style = virtual\n");
  CHECK(url_of("data") == "https://data.one.test/a%20b/c");
  home.write(".aws/config",
             "[default]\nendpoint_url = https://one.test\nservices = mine\n[services mine]\n"
             "s3 =\n  endpoint_url = https://two.test\nsts =\n  endpoint_url = https://sts.test\n");
  CHECK(url_of("data") == "https://two.test/data/a%20b/c");
  set("AWS_ENDPOINT_URL", "http://three.test:9000/");
  CHECK(url_of("data") == "http://three.test:9000/data/a%20b/c");
  set("AWS_ENDPOINT_URL_S3", "https://four.test/s3");
  CHECK(url_of("data") == "https://four.test/s3/data/a%20b/c");
}

TEST_CASE_FIXTURE(AwsFiles, "credentials come whole from the first place that has them") {
  home.write(".aws/config",
             "[default]\naws_access_key_id=C\naws_secret_access_key=c\naws_session_token=ct\n"
             "[profile work]\n  region = eu-west-1 # Ireland\n  max_attempts = 2\n"
             "  ca_bundle = /work.pem\n"
             "[profile other]\naws_access_key_id = O\naws_secret_access_key = o\n");
  CHECK(credentials() == "C|c|ct");
  home.write(".aws/credentials",
             "# keys\r\n[default]\r\nAWS_ACCESS_KEY_ID = D\r\naws_secret_access_key = d=#;d\r\n"
             ";aws_session_token = stale\r\n\r\n[ work ]\r\naws_access_key_id = W\r\n"
             "aws_secret_access_key = w\r\naws_session_token = wt==");
  CHECK(credentials() == "D|d=#;d|");
  set("AWS_PROFILE", "other");
  CHECK(credentials() == "O|o|");
  set("AWS_PROFILE", "work");
  CHECK(credentials() == "W|w|wt==");
  CHECK(settings().region == "eu-west-1");
  CHECK(settings().http.attempts == 2);
  CHECK(settings().http.ca_bundle == "/work.pem");

  set("AWS_CONFIG_FILE", home.write("c", "[profile work]\nregion = sa-east-1"));
  home.write("k", "[work]\naws_access_key_id = K\naws_secret_access_key = k");
  set("AWS_SHARED_CREDENTIALS_FILE", "~/k");
  CHECK(credentials() == "K|k|");
  CHECK(settings().region == "sa-east-1");

  set("AWS_ACCESS_KEY_ID", "E");
  CHECK_REFUSED(settings(), "only one of", "the environment");
  set("AWS_SECRET_ACCESS_KEY", "e");
  CHECK(credentials() == "E|e|");
  set("AWS_SESSION_TOKEN", "et");
  set("AWS_CA_BUNDLE", "/mine.pem");
  CHECK(credentials() == "E|e|et");
  CHECK(settings().http.ca_bundle == "/mine.pem");
}

TEST_CASE_FIXTURE(AwsFiles, "settings that cannot work are refused without their secrets") {
  for (const std::string key : {"role_arn", "sso_session", "credential_process"}) {
    home.write(".aws/config", "[default]\n" + key + " = x\n");
    CHECK_REFUSED(settings(), key.c_str(), "export-credentials");
  }
  set("AWS_ACCESS_KEY_ID", "E");
  set("AWS_SECRET_ACCESS_KEY", "e");
  const auto check_setting = [&](const char* name, const char* value, const char* part) {
    set(name, value);
    const std::string message = error_of(settings);
    check_mentions(message, {part});
    CHECK(message.find("hunter2") == std::string::npos);
    set(name, "");
  };
  check_setting("AWS_PROFILE", "typo", "\"typo\"");
  check_setting("AWS_SESSION_TOKEN", "hunter2\nHost: x", "line break");
  check_setting("AWS_REGION", "x.test/", "AWS_REGION");
  check_setting("AWS_MAX_ATTEMPTS", "0", "AWS_MAX_ATTEMPTS");
  check_setting("SPOOL_REMOTE_TIMEOUT", "1.5", "SPOOL_REMOTE_TIMEOUT");
  for (const char* endpoint : {"https://me:hunter2@a.test", "https://a.test/?key=hunter2",
                               "a.test:9000", "file:///tmp", "http://", "/"}) {
    check_setting("AWS_ENDPOINT_URL", endpoint, "AWS_ENDPOINT_URL");
  }
}

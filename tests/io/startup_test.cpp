#include <link.h>
#include <spool/io/files.h>
#include <spool/ops/creation.h>
#include <tests/io/support.h>

// No test in this program opens a remote file.
TEST_CASE("local files load neither libcurl nor pugixml") {
  const Folder folder;
  sp::save(folder.path("x.npz"), sp::ones({1}));
  sp::load(folder.path("x.npz"));
  std::string libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* names) {
        static_cast<std::string*>(names)->append(library->dlpi_name);
        return 0;
      },
      &libraries);
  check_mentions(libraries, {"libzip"});
  CHECK(libraries.find("libcurl") == std::string::npos);
#ifndef PUGIXML_IS_SHARED
  CHECK(libraries.find("libpugixml") == std::string::npos);
#endif
}

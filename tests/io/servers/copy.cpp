// remote_copy FROM TO [FROM TO]...: loads each table or tensor file and saves it again. It links
// only spool, as a user's program does.

#include <spool/io/csv/csv.h>
#include <spool/io/files.h>
#include <spool/tensor/error.h>

#include <cstdio>

int main(int argc, char** argv) try {
  for (int i = 1; i + 1 < argc; i += 2) {
    const std::string from = argv[i], to = argv[i + 1];
    if (from.ends_with(".csv")) {
      spool::write_csv(to, spool::read_csv(from));
    } else {
      spool::save(to, spool::load(from));
    }
  }
} catch (const spool::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

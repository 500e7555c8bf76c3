# The compilers and libraries for a build without Debian or root: see docs/building.md.
name: spool
channels: [conda-forge, nodefaults]
dependencies:
  - gxx
  - binutils
  - cmake
  - ninja
  - onednn=*=omp*
  - openblas=*=openmp*
  - libhwy
  - fmt
  - fast_float
  - howardhinnant_date
  - nlohmann_json
  - zlib
  - libzip
  - libcurl
  - pugixml
  - cli11
  - backtrace
  - pcre2
  - libutf8proc
  - openmpi
  - doctest
  - dlpack

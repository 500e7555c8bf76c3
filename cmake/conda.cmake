# A compiler from a conda environment has C headers of its own, which do not mix with the system's.
# So libraries are then taken from that environment, and not from /usr, where CMake looks first.

if(NOT "$ENV{CONDA_PREFIX}" STREQUAL "")
  set(conda_prefix $ENV{CONDA_PREFIX})
  cmake_path(IS_PREFIX conda_prefix ${CMAKE_CXX_COMPILER} NORMALIZE compiler_is_condas)
  if(compiler_is_condas)
    list(APPEND CMAKE_PREFIX_PATH ${conda_prefix})
    list(APPEND CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
  endif()
endif()

# Part of check.cmake: checks the headers that are installed under ${WORK}/prefix.

set(include_dir ${WORK}/prefix/include)
file(GLOB_RECURSE headers RELATIVE ${include_dir} ${include_dir}/spool/*.h)
if(NOT "spool/tensor/tensor.h" IN_LIST headers)
  message(FATAL_ERROR "the package has no spool/tensor/tensor.h")
endif()

# Every user's file parses what the installed headers include, so they may include only these.
set(light_headers array atomic bit concepts cstddef cstdint cstring functional initializer_list
  iosfwd list map memory new optional stdexcept string string_view tuple type_traits typeinfo utility
  vector)
# The opt-in headers adapt spool to another library, which their users include anyway.
set(allowed_in_spool/dlpack.h dlpack/dlpack.h)
set(allowed_in_spool/fmt.h fmt/format.h algorithm)

set(included spool/spool.h spool/dlpack.h spool/fmt.h spool/image.h spool/tokenizer.h
  spool/distributed/distributed.h)
foreach(header IN LISTS headers)
  if(IS_SYMLINK ${include_dir}/${header})
    message(SEND_ERROR "${header} is installed as a link")
  endif()
  file(STRINGS ${include_dir}/${header} names REGEX "^ *# *include")
  list(TRANSFORM names REPLACE "^[^<\"]*.([^>\"]*).*" "\\1")
  list(APPEND included ${names})
  list(REMOVE_ITEM names ${headers} ${light_headers} ${allowed_in_${header}})
  foreach(name IN LISTS names)
    if(name MATCHES "^spool/(.*)")
      message(SEND_ERROR "${header} includes ${name}, which is not installed: remove the include, "
        "or add ${CMAKE_MATCH_1} to cmake/installed_headers.cmake")
    else()
      message(SEND_ERROR "${header} includes <${name}>, which is not among the light standard "
        "headers that tests/package/check_headers.cmake allows")
    endif()
  endforeach()
endforeach()
foreach(header IN LISTS headers)
  if(NOT header IN_LIST included)
    message(SEND_ERROR "no installed header includes ${header}: include it in spool.h, or remove "
      "it from cmake/installed_headers.cmake")
  endif()
endforeach()

# Each header compiles alone. To save time the standard headers are precompiled, so this finds a
# missing include of spool's but not a missing standard one.
set(compile ${COMPILER} -std=c++20 -Wall -Wextra -Werror -I${include_dir})
list(TRANSFORM light_headers REPLACE ".+" "#include <\\0>\n" OUTPUT_VARIABLE lines)
file(WRITE ${WORK}/alone/standard.h ${lines})
run(${compile} -x c++-header ${WORK}/alone/standard.h -o ${WORK}/alone/standard.h.gch)
foreach(header IN LISTS headers)
  string(MAKE_C_IDENTIFIER ${header} name)
  file(WRITE ${WORK}/alone/${name}.cpp "#include <${header}>\n")
  list(APPEND sources ${WORK}/alone/${name}.cpp)
endforeach()
run(${compile} -fsyntax-only -include ${WORK}/alone/standard.h ${sources})
file(REMOVE_RECURSE ${WORK}/alone)

# Compiles every cpp block of the README and the manual. A block with `int main` is a program. The
# others make one function for each page, in which a block sees those before it.

if(SPOOL_SANITIZE OR SPOOL_SANITIZE_THREADS)
  return()
endif()

# These need a GPU, a server, a second process, Octave or a download, so they are only compiled.
set(pages_not_run debugging distributed gpu octave remote tokenizer)
# The optional library that a page needs.
set(library_of_distributed spool::distributed)
set(library_of_images spool::image)
set(library_of_tokenizer spool::tokenizer)

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

function(add_example name source)
  set(file ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  file(WRITE ${file}.new "#include <spool/spool.h>\nnamespace sp = spool;\n${source}")
  file(COPY_FILE ${file}.new ${file} ONLY_IF_DIFFERENT)
  add_executable(${name} ${file})
  target_link_libraries(${name} PRIVATE spool::spool fmt::fmt
    $<TARGET_NAME_IF_EXISTS:spool::distributed> $<TARGET_NAME_IF_EXISTS:spool::image>
    $<TARGET_NAME_IF_EXISTS:spool::tokenizer>)
endfunction()

function(run_example name)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
file(CONFIGURE OUTPUT houses.csv CONTENT
  "NumRooms,RoofType,Price\nNA,NA,127500\n2,NA,106000\n4,Slate,178100\nNA,NA,140000\n")

set(includes "#include <iomanip>\n#include <iostream>\n")
foreach(path IN LISTS pages)
  cmake_path(GET path STEM page)
  if(library_of_${page} AND NOT TARGET "${library_of_${page}}")
    add_test(NAME docs_${page} COMMAND ${CMAKE_COMMAND} -E echo
      "skipped: it needs ${library_of_${page}}")
    set_tests_properties(docs_${page} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
    continue()
  endif()

  file(READ ${path} rest)
  set(line 1)
  set(body "")
  set(closers "")
  while(TRUE)
    string(FIND "${rest}" "```cpp\n" start)
    if(start EQUAL -1)
      break()
    endif()
    math(EXPR start "${start} + 7")
    string(SUBSTRING "${rest}" 0 ${start} passed)
    string(SUBSTRING "${rest}" ${start} -1 rest)
    string(FIND "${rest}" "```" length)
    string(SUBSTRING "${rest}" 0 ${length} code)
    # The compiler's messages then point into the page.
    string(REGEX REPLACE "[^\n]" "" passed "${passed}")
    string(LENGTH "${passed}" lines_passed)
    math(EXPR line "${line} + ${lines_passed}")
    string(PREPEND code "#line ${line} \"${path}\"\n")

    if(code MATCHES "int main")
      add_example(docs_${page}_${line} "${code}")
      if(NOT page IN_LIST pages_not_run)
        run_example(docs_${page}_${line})
      endif()
    else()
      # Once a header has been included at the top, the block's own include does nothing.
      string(REGEX MATCHALL "#include <[^>]+>\n" wanted "${code}")
      string(APPEND includes ${wanted})
      string(APPEND body "{\n${code}")
      string(APPEND closers "}")
    endif()
  endwhile()

  string(MAKE_C_IDENTIFIER page_${page} function)
  string(APPEND functions "void ${function}() {\n${body}${closers}}\n")
  if(NOT page IN_LIST pages_not_run)
    string(APPEND calls "${function}();\n")
  endif()
endforeach()

add_example(docs "${includes}${functions}int main() {\n${calls}}\n")
run_example(docs)

function(spool_add_example example library)
  if(NOT TARGET ${library})
    return()
  endif()
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE ${library})
  # The time goes into the library, so optimising these would only slow the build.
  target_compile_options(${example} PRIVATE -O0)
  spool_set_warnings(${example})
endfunction()

spool_add_example(fashion_mnist spool::spool)
spool_add_example(gpt2 spool::tokenizer)
spool_add_example(resnet18 spool::spool)

foreach(example IN ITEMS fashion_mnist gpt2 resnet18)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE spool::spool)
  # The time goes into the library, so optimising these would only slow the build.
  target_compile_options(${example} PRIVATE -O0)
  spool_set_warnings(${example})
endforeach()

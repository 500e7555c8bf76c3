if(NOT TARGET spool::tokenizer)
  add_test(NAME tokenizer COMMAND ${CMAKE_COMMAND} -E echo "skipped: it needs PCRE2 and utf8proc")
  set_tests_properties(tokenizer PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

spool_add_tests(tokenizer)
target_link_libraries(test_tokenizer PRIVATE spool::tokenizer)
target_compile_definitions(test_tokenizer PRIVATE
  TOKENIZER_ANSWERS="${CMAKE_CURRENT_SOURCE_DIR}/answers.gz")

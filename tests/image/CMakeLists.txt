if(NOT TARGET spool::image)
  add_test(NAME image COMMAND ${CMAKE_COMMAND} -E echo "skipped: it needs libjpeg-turbo and libspng")
  set_tests_properties(image PROPERTIES SKIP_REGULAR_EXPRESSION "skipped")
  return()
endif()

spool_add_tests(image)
target_sources(test_image PRIVATE ../io/support.cpp)
target_link_libraries(test_image PRIVATE spool::image)
target_compile_definitions(test_image PRIVATE
  IMAGE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/image_fixtures.safetensors")
spool_add_fusion_variants(image)

foreach(program make_houses train_table train_images)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE spool::spool fmt::fmt)
  spool_set_warnings(${program})
endforeach()

if(SPOOL_BUILD_TESTS)
  add_test(NAME tutorial_houses COMMAND make_houses synthetic_houses.csv)
  set_tests_properties(tutorial_houses PROPERTIES FIXTURES_SETUP houses LABELS tutorial)

  # The prices have a noise of 12,000 around a spread of 90,000.
  add_test(NAME tutorial_regressor COMMAND train_table synthetic_houses.csv --target price)
  set_tests_properties(tutorial_regressor PROPERTIES FIXTURES_REQUIRED houses LABELS tutorial
    PASS_REGULAR_EXPRESSION "held-out RMSE [12][0-9][0-9][0-9][0-9](\\.[0-9]+)?\n$")

  add_test(NAME tutorial_classifier COMMAND train_table synthetic_houses.csv --target District)
  set_tests_properties(tutorial_classifier PROPERTIES FIXTURES_REQUIRED houses LABELS tutorial
    PASS_REGULAR_EXPRESSION "held-out accuracy 0\\.[89][0-9]+\n$")
endif()

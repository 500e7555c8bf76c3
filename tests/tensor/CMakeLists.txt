spool_add_tests(tensor)

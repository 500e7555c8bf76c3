spool_add_tests(tensor)
spool_add_fusion_variants(tensor)

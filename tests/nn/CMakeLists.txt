spool_add_tests(nn)
target_compile_definitions(test_nn PRIVATE
  LAYER_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/pytorch.safetensors")
spool_add_variant(nn cuda SPOOL_TEST_DEVICE=cuda)
spool_add_fusion_variants(nn)

mxq_test(checkpoint_test
  SOURCES model_test.cc output_test.cc safetensors_test.cc
  LINK mxq::checkpoint)

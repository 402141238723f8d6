mxq_test(checkpoint_test
  SOURCES model_test.cc output_test.cc runner_test.cc safetensors_test.cc view_test.cc
  LINK mxq::checkpoint mxq::embedded)

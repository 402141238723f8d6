"""What mxq.dcp is made of. It needs PyTorch."""

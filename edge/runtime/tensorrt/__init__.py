"""The GPU back end: TensorRT engines inside one pycuda pipeline, replayed as a CUDA graph."""

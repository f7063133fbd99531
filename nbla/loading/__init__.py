"""Reading model files of any format, ONNX included, into networks that can be edited and called."""

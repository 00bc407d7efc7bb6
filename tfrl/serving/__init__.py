"""TensorFlow Serving's REST protocol: a server for it, and a client."""

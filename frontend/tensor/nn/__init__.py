"""What `gk.nn` has besides convolution and pooling."""

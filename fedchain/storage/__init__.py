"""What fedchain keeps: the shared store, the private home and the model folder."""

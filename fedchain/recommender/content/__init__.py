"""Text, categories, numbers and pictures of items and customers, turned into the network's inputs."""

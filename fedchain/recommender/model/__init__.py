"""The network, its loss, and the histories that it reads."""

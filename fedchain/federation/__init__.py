"""Training a torch module by audited rounds: the coordinator, the terminal and their drivers."""

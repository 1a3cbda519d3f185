"""The blockchain: nodes, the embedded chain, transactions and the registry contract."""

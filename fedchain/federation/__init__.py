"""The parties' roles: planning a run, the coordinator, and the terminal. Nothing here imports torch."""

"""Local training with torch: how a terminal gets from the shared weights and its own data to a vote."""

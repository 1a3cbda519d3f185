"""One machine that plays every party, with the terminals in threads, in forks or on a Ray cluster."""

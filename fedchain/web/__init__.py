"""What a browser or another program sees: the audit report and the recommendation service."""

"""What the server says of itself: counts, readiness, status, metrics and logs."""

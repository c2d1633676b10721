"""What to do about a failed attempt, with no I/O and no clock."""

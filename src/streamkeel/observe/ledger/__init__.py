"""What each upstream request cost, in a file that all of a user's gateways share."""

"""A gateway for Anthropic Messages clients that mends cut streams, or ends them truthfully."""

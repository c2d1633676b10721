"""The HTTP server: connections, who may call, and the paths."""

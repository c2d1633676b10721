"""Sockets, and HTTP toward upstreams."""

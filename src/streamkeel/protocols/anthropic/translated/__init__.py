"""The Messages API as an upstream, for a client that speaks another protocol."""

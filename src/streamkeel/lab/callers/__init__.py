"""A caller for each client protocol. None uses the gateway's own parser or writer."""

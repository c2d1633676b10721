"""What the two gateways of a relay pair say to each other. See docs/relay.md."""

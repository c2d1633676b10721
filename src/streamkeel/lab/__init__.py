"""A scripted upstream and client around the real gateway, for the demo, the replay tool and the tests."""

"""The paths, headers and times that both ends must agree on."""

ROOT = "/relay/"
REPLIES = "/relay/1/replies/"  # and the reply's id
COUNT = "/relay/1/count"
MODELS = "/relay/1/models"

# On every answer of a far end, so that no proxy's error is taken for one.
MARK = (b"x-streamkeel-relay", b"1")
TAG = b"x-streamkeel-reply"  # tells two replies apart that were begun under one id
GRACE = b"x-streamkeel-grace"
RECEIVED = b"x-streamkeel-received"  # how much of an unfinished upload has arrived
KEEP_ALIVE = (b"connection", b"keep-alive")  # from a near end that heeds IDLE_SECONDS

# A reply's log is lines of JSON, in which neither of these bytes can stand.
HEARTBEAT = b"\0"  # is sent between the log's bytes, and is none of them
END = b"\4"  # is the log's last byte

HEARTBEAT_SECONDS = 3
DEAD_SECONDS = 7
USUAL_GRACE = 120
# An idle connection has no heartbeat, so a near end trusts it only for a short while.
IDLE_SECONDS = 10
KEPT_SECONDS = 15  # by the far end: longer, so that no request meets its close

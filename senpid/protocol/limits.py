"""What a peer can make us hold. docs/limits.md explains each figure."""

MIB = 1024 * 1024

MAX_REQUEST_BYTES = 64 * MIB  # one message from a client
MAX_REQUEST_NESTING = 128  # arrays and objects; also Codex's limit
MAX_REPLY_BYTES = 1024 * MIB  # one message from a server
MAX_QUEUED_BYTES = 64 * MIB  # unsent bytes for one client, less its largest message
MAX_REQUESTS_IN_FLIGHT = 1024  # on one connection
MAX_CONNECTIONS = 1024

MAX_UPGRADE_BYTES = 16 * 1024
MAX_UPGRADE_SECONDS = 10.0
MAX_PENDING_UPGRADES = 1024

MAX_CONTROL_LINE_BYTES = 64 * 1024

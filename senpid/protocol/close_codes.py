"""Why a connection was closed, in WebSocket's numbers (RFC 6455, 7.4). docs/protocol.md says when each is sent."""

NORMAL = 1000
GOING_AWAY = 1001
ABNORMAL = 1006  # never sent: it stands for a close that gave no code
POLICY_VIOLATION = 1008
INTERNAL_ERROR = 1011
TRY_AGAIN_LATER = 1013

"""The built-in app-server: the protocol on one side, the agent and the thread store on the other."""

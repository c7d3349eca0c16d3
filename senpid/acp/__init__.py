"""Agents that speak the Agent Client Protocol (ACP), as an engine of the built-in app-server.

A thread is one ACP session in a process of its own, and a turn is one prompt. From the wire upwards:

    messages.py    the parts of ACP version 1 that senpid reads
    process.py     the agent's process: lines in and out, and its end
    connection.py  JSON-RPC on those lines, and noticing a hang
    session.py     opening a session, and setting its model and mode
    updates.py     one prompt's updates as items, with tool_calls.py, changes.py and permissions.py
    engine.py      one thread's turns
    engines.py     what the app-server needs of all threads, with methods.py, catalog.py and crowd.py

presets.py holds what is known of particular agents, and rights.py what a thread's settings mean for them.
"""

"""The commands that use an instance as its client, through the app-server protocol.

    connection.py       a blocking client that is quick to import
    dial.py             opening its connection
    threads.py          listing threads, finding the one that a word means, and reading its history
    prompt.py           a turn's input: words, stdin, images and an output schema
    job.py              a turn's options, as the requests that open its thread and start it
    config_flags.py     config overrides from the command line
    sandbox.py          the part of that which concerns the sandbox
    turn.py             starting that turn and following it to its end
    listener.py         a turn's notifications, as calls of a listener
    server_requests.py  what a backend asks of a person: how it reads, and the answers to it
    keyboard.py         putting such a request to the person at the terminal
    transcript.py       items as blocks of text; markup.py draws those on a terminal
    exec_events.py      a turn as the JSON lines of `codex exec --json`

These only look, through the supervisor's own methods, and load no thread:

    overview.py         each thread's state
    inbox.py            the requests that wait for a person, and answering one
    watch.py            an overview that keeps itself up to date, and waiting for a supervisor to return
    outcomes.py         waiting for threads to end their work
    follow.py           a transcript as it grows
    events.py           an instance's events, across its restarts

A command's time is mostly its imports. So nothing here imports asyncio, websockets or msgspec at the top,
and only markup.py imports rich.
"""

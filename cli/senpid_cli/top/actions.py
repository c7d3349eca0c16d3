"""What the keys do to an instance. Each of these blocks, raises SenpidError, and returns what to tell the person."""

from senpid.instance.paths import Instance
from senpid.jobs import inbox, prompt, threads
from senpid.jobs.connection import observe
from senpid.jobs.job import Job, resume_thread
from senpid.manage import instances
from senpid.progress import no_progress
from senpid.protocol.types import Json


def respond(instance: Instance, approval: Json, result: Json, done: str) -> str:
    with observe(instance) as connection:
        inbox.respond(connection, approval, result)
    return done


def interrupt(instance: Instance, thread_id: str) -> str:
    instances.send_command(instance, "interrupt", no_progress, thread=thread_id)
    return "Interrupted"


def send(instance: Instance, thread_id: str, text: str) -> str:
    """As `ask --thread --steer --detach` does. It comes from an observer, whose environment is not the thread's."""
    job = Job(prompt.turn_input(text, ()), {}, steer=True, detached=True)
    with observe(instance) as connection:
        opened = resume_thread(connection, job, threads.find(connection, thread_id))
        connection.call("turn/start", opened.turn_params)
    return "Added to the running turn" if opened.running_turn else "Sent"

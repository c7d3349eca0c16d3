"""Every method that the server answers: its handler, its params, and whether it is experimental."""

from senpid.server import params
from senpid.server.dispatch import Method
from senpid.server.methods.account import AccountMethods
from senpid.server.methods.catalogs import CatalogMethods
from senpid.server.methods.commands import CommandMethods
from senpid.server.methods.config import ConfigMethods
from senpid.server.methods.files import FileMethods
from senpid.server.methods.history import HistoryMethods
from senpid.server.methods.metadata import MetadataMethods
from senpid.server.methods.queue import QueueMethods
from senpid.server.methods.threads import ThreadMethods
from senpid.server.methods.turns import TurnMethods


def method_table(
    account: AccountMethods,
    threads: ThreadMethods,
    history: HistoryMethods,
    metadata: MetadataMethods,
    turns: TurnMethods,
    queue: QueueMethods,
    commands: CommandMethods,
    catalogs: CatalogMethods,
    config: ConfigMethods,
    files: FileMethods,
) -> dict[str, Method]:
    return {
        "initialize": Method(account.initialize, params.Initialize),
        "thread/start": Method(threads.start, params.ThreadStart),
        "thread/resume": Method(threads.resume, params.ThreadResume),
        "thread/fork": Method(threads.fork, params.ThreadFork),
        "thread/unsubscribe": Method(threads.unsubscribe, params.OfThread),
        "thread/archive": Method(threads.archive, params.OfThread),
        "thread/unarchive": Method(threads.unarchive, params.OfThread),
        "thread/delete": Method(threads.delete, params.OfThread),
        "thread/revert": Method(threads.revert, params.ThreadRevert),
        "thread/read": Method(history.read, params.ThreadRead),
        "thread/list": Method(history.list_threads, params.ThreadList),
        "thread/loaded/list": Method(history.list_loaded, params.Paged),
        "thread/turns/list": Method(history.list_turns, params.TurnsList, experimental=True),
        "thread/items/list": Method(history.list_items, params.ItemsList, experimental=True),
        "thread/search": Method(history.search_threads, params.ThreadSearch, experimental=True),
        "thread/searchOccurrences": Method(history.search_occurrences, params.SearchOccurrences, experimental=True),
        "thread/name/set": Method(metadata.set_name, params.SetName),
        "thread/metadata/update": Method(metadata.update, params.MetadataUpdate),
        "thread/settings/update": Method(metadata.update_settings, params.SettingsUpdate, experimental=True),
        "thread/goal/set": Method(metadata.set_goal, params.GoalSet),
        "thread/goal/get": Method(metadata.get_goal, params.OfThread),
        "thread/goal/clear": Method(metadata.clear_goal, params.OfThread),
        "thread/compact/start": Method(turns.compact, params.OfThread),
        "turn/start": Method(turns.start, params.TurnStart),
        "turn/steer": Method(turns.steer, params.TurnSteer),
        "turn/interrupt": Method(turns.interrupt, params.TurnInterrupt),
        "review/start": Method(turns.review, params.ReviewStart),
        "thread/prepareApprovedPlan": Method(turns.prepare_plan, params.ApprovedPlan, experimental=True),
        "thread/inject_items": Method(turns.inject, params.InjectItems),
        "thread/queue/list": Method(queue.list_all, params.PageOfThread, experimental=True),
        "thread/queue/add": Method(queue.add, params.QueueAdd, experimental=True),
        "thread/queue/update": Method(queue.update, params.QueueUpdate, experimental=True),
        "thread/queue/delete": Method(queue.delete, params.QueueDelete, experimental=True),
        "thread/queue/reorder": Method(queue.reorder, params.QueueReorder, experimental=True),
        "thread/queue/start": Method(queue.start, params.QueueStart, experimental=True),
        "thread/shellCommand": Method(commands.shell, params.ShellCommand),
        "thread/backgroundTerminals/list": Method(commands.list_background, params.PageOfThread, experimental=True),
        "thread/backgroundTerminals/terminate": Method(commands.stop_background, params.OfProcess, experimental=True),
        "thread/backgroundTerminals/clean": Method(commands.clean_background, params.OfThread, experimental=True),
        "command/exec": Method(commands.execute, params.CommandExec),
        "model/list": Method(catalogs.models, params.Paged),
        "config/read": Method(config.read, params.ConfigRead),
        "config/batchWrite": Method(config.write, params.ConfigEdits),
        "config/value/write": Method(config.write_value, params.ConfigEdit),
        "configRequirements/read": Method(config.requirements),
        "skills/list": Method(catalogs.skills, params.OfFolders),
        "skills/config/write": Method(catalogs.configure_skill, params.SkillConfig),
        "skills/extraRoots/set": Method(catalogs.set_skill_folders, params.SkillFolders),
        "hooks/list": Method(catalogs.hooks, params.OfFolders),
        "mcpServerStatus/list": Method(catalogs.mcp_servers, params.McpStatusList),
        "permissionProfile/list": Method(catalogs.permission_profiles, params.Paged),
        "experimentalFeature/list": Method(catalogs.experimental_features, params.Paged),
        "collaborationMode/list": Method(catalogs.collaboration_modes, experimental=True),
        "account/read": Method(account.read),
        "account/rateLimits/read": Method(account.rate_limits),
        "account/usage/read": Method(account.usage),
        "remoteControl/status/read": Method(account.remote_control_status, experimental=True),
        "remoteControl/client/list": Method(account.remote_control_clients, experimental=True),
        "fuzzyFileSearch": Method(files.search, params.FileSearch),
        "fuzzyFileSearch/sessionStart": Method(files.start_session, params.SessionStart, experimental=True),
        "fuzzyFileSearch/sessionUpdate": Method(files.update_session, params.SessionUpdate, experimental=True),
        "fuzzyFileSearch/sessionStop": Method(files.stop_session, params.OfSession, experimental=True),
    }

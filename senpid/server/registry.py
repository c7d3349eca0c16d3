"""Every method that the server answers: its handler, its params, and whether it is experimental."""

from senpid.server import params
from senpid.server.connection import Method
from senpid.server.methods import account, catalogs, files, history, metadata, threads, turns

METHODS = {
    "initialize": Method(account.initialize, params.Initialize),
    "thread/start": Method(threads.start, params.ThreadStart),
    "thread/resume": Method(threads.resume, params.ThreadResume),
    "thread/fork": Method(threads.fork, params.ThreadFork),
    "thread/unsubscribe": Method(threads.unsubscribe, params.OfThread),
    "thread/archive": Method(threads.archive, params.OfThread),
    "thread/unarchive": Method(threads.unarchive, params.OfThread),
    "thread/delete": Method(threads.delete, params.OfThread),
    "thread/read": Method(history.read, params.ThreadRead),
    "thread/list": Method(history.list_threads, params.ThreadList),
    "thread/loaded/list": Method(history.list_loaded, params.Paged),
    "thread/turns/list": Method(history.list_turns, params.TurnsList, experimental=True),
    "thread/items/list": Method(history.list_items, params.ItemsList, experimental=True),
    "thread/search": Method(history.search_threads, params.ThreadSearch, experimental=True),
    "thread/searchOccurrences": Method(
        history.search_occurrences, params.SearchOccurrences, experimental=True
    ),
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
    "model/list": Method(catalogs.models, params.Paged),
    "config/read": Method(catalogs.config, params.ConfigRead),
    "configRequirements/read": Method(catalogs.config_requirements),
    "skills/list": Method(catalogs.skills, params.SkillsList),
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

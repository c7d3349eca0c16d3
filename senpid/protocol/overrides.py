"""The `config` member of a thread's params, in which a key may be dotted or nested."""

from senpid.protocol.types import Json

_MAX_KEY_PARTS = 32
# The keys of the config table `sandbox_workspace_write`, and their names in a sandbox policy.
WORKSPACE_MEMBERS = {
    "writable_roots": "writableRoots",
    "network_access": "networkAccess",
    "exclude_slash_tmp": "excludeSlashTmp",
    "exclude_tmpdir_env_var": "excludeTmpdirEnvVar",
}


def workspace_members(table: Json) -> Json:
    """What a `sandbox_workspace_write` table states, as members of a sandbox policy."""
    return {member: table[key] for key, member in WORKSPACE_MEMBERS.items() if table.get(key) is not None}


def nested(config: Json) -> Json:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`, so that two spellings of a key cannot both survive a merge."""
    result: Json = {}
    made: set[int] = set()
    for dotted, value in config.items():
        for key in reversed(dotted.split(".", _MAX_KEY_PARTS)):
            value = {key: value}
        _merge_into(result, value, made)
    return result


def merged(base: Json, changes: Json) -> Json:
    """Tables are merged, and any other value in `changes` wins. Neither argument is changed."""
    return _merge_into(dict(base), changes, set())


def beneath(ours: Json, theirs: Json) -> Json:
    """Both sets of overrides, with `theirs` winning. Keys that we do not touch stay as they were spelled.

    Codex applies keys in no fixed order, so a table and a dotted key within it must become one table.
    """
    roots = {key.partition(".")[0] for key in ours}
    touched = {key: value for key, value in theirs.items() if key.partition(".")[0] in roots}
    untouched = {key: value for key, value in theirs.items() if key not in touched}
    return merged(nested(ours), nested(touched)) | untouched


def _merge_into(target: Json, changes: Json, made: set[int]) -> Json:
    """`made` holds the tables that are our own copies, so that many keys in one table cost one copy."""
    for key, value in changes.items():
        table = target.get(key)
        if isinstance(value, dict) and isinstance(table, dict):
            if id(table) not in made:
                table = target[key] = dict(table)
                made.add(id(table))
            _merge_into(table, value, made)
        else:
            target[key] = value
    return target

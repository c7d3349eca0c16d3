"""Where common programs keep their credentials. The sandbox hides all of these by default."""

import contextlib
import functools
import os
import pwd
from collections.abc import Iterator, Mapping
from pathlib import Path

# Dotfile managers fill these folders with links, so the files that they lead to are hidden too.
_KEY_FOLDERS = (".ssh", ".gnupg", ".aws", ".azure", ".kube", ".oci", ".password-store")

_IN_HOME = (
    *_KEY_FOLDERS,
    # Clouds and clusters
    *(".boto", ".s3cfg", ".gsutil", ".minikube", ".talos", ".fly/config.yml", ".vault-token", ".databrickscfg"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".wrangler/config"),
    *(".docker/config.json", ".dockercfg", ".pgpass", ".my.cnf", ".mylogin.cnf"),
    # Git and package registries
    *(".netrc", ".authinfo", ".git-credentials", ".gitcookies", ".npmrc", ".yarnrc.yml", ".pypirc", ".pip/pip.conf"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".composer/auth.json", ".hex/hex.config"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties", ".ivy2/.credentials"),
    *(".huggingface/token", ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".kaggle"),
    # Keyrings, browsers and mail
    *(".gnome2/keyrings", ".pki", ".mozilla", ".librewolf", ".thunderbird", "snap/firefox", "snap/chromium"),
    *(".var/app/org.mozilla.firefox", ".var/app/com.google.Chrome", ".var/app/org.chromium.Chromium"),
    *(".var/app/com.brave.Browser", ".var/app/com.microsoft.Edge"),
    # Other agents
    *(".codex", ".codex/auth.json", ".claude", ".claude/.credentials.json", ".claude.json", ".gemini", ".qwen"),
    *(".copilot", ".continue", ".aider.conf.yml", ".pi/agent/auth.json", ".senpi/agent/auth.json"),
    # Secrets get typed into shells
    *(".bash_history", ".zsh_history", ".psql_history", ".mysql_history"),
    # macOS
    *("Library/Keychains", "Library/Cookies", "Library/Safari", "Library/Containers/com.apple.Safari"),
)
# Programs use these names in XDG's folders, and some of them in macOS's Application Support.
_IN_CONFIG: tuple[str, ...] = (
    *("gcloud", "doctl", "hcloud", "scw", "rclone", "sops", "op", "helm/repositories.yaml", "helm/registry"),
    *("containers/auth.json", ".wrangler/config", "netlify", "com.vercel.cli"),
    *("git/credentials", "gh", "hub", "glab-cli", "pip/pip.conf", "pypoetry/auth.toml", "composer/auth.json"),
    *("google-chrome", "Google/Chrome", "chromium", "Chromium", "BraveSoftware", "microsoft-edge", "Microsoft Edge"),
    *("vivaldi", "Vivaldi", "opera", "com.operasoftware.Opera", "Arc", "mozilla", "Firefox"),
    *("1Password", "Bitwarden", "Bitwarden CLI", "github-copilot", "goose/secrets.yaml", "cursor/auth.json"),
    *("Claude", "Code/User/globalStorage", "Cursor/User/globalStorage"),
)
_IN_DATA = (
    *("keyrings", "kwalletd", "python_keyring", "pki", "gem/credentials", "uv/credentials", "com.vercel.cli"),
    *("opencode/auth.json", "opencode/mcp-auth.json", "fish/fish_history"),
)
_IN_ROOT = ("/run/secrets", "/etc/shadow", "/etc/ssl/private", "/etc/kubernetes", "/Library/Keychains")

# Variables that move credentials elsewhere, each with the names to hide there. "" is the place itself.
_MOVED_BY = {
    "XDG_CONFIG_HOME": _IN_CONFIG,
    "XDG_DATA_HOME": _IN_DATA,
    "XDG_RUNTIME_DIR": ("containers/auth.json",),
    "CARGO_HOME": ("credentials", "credentials.toml"),
    "DOCKER_CONFIG": ("config.json",),
    "GRADLE_USER_HOME": ("gradle.properties",),
    "HF_HOME": ("token", "stored_tokens"),
    "CODEX_HOME": ("", "auth.json"),
    "CLAUDE_CONFIG_DIR": ("", ".credentials.json"),
    **dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"), ("",)),
    **dict.fromkeys(("AZURE_CONFIG_DIR", "CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "KUBECONFIG"), ("",)),
    **dict.fromkeys(("GH_CONFIG_DIR", "GNUPGHOME", "NETRC", "NPM_CONFIG_USERCONFIG"), ("",)),
    **dict.fromkeys(("PASSWORD_STORE_DIR", "PGPASSFILE", "REGISTRY_AUTH_FILE"), ("",)),
}

# These tools stop if their settings cannot be read, so on Linux they are given empty ones.
STAND_INS = {".npmrc": b"", ".yarnrc.yml": b"", "gradle.properties": b"", "settings.xml": b"<settings/>"}


def find(*environments: Mapping[str, str]) -> list[Path]:
    """The credentials that exist now, for a user with any of these environments."""
    homes = {environment.get("HOME", "") for environment in environments} | {_account_home()}
    homes = {home for home in homes if os.path.isabs(home)}
    names = [*_IN_ROOT]
    for home in homes:
        names += _likely_present(home, _IN_HOME)
        names += _likely_present(f"{home}/.config", _IN_CONFIG)
        names += _likely_present(f"{home}/.local/share", _IN_DATA)
        names += _likely_present(f"{home}/Library/Application Support", _IN_CONFIG)
        names += [link for folder in _KEY_FOLDERS for link in _linked_files(f"{home}/{folder}")]
    for environment in {id(each): each for each in environments}.values():
        for variable in filter(_MOVED_BY.__contains__, environment):
            places = filter(os.path.isabs, environment[variable].split(os.pathsep))
            names += [f"{place}/{name}".rstrip("/") for place in places for name in _MOVED_BY[variable]]
    # A variable may also name /dev/null, or the home folder itself.
    found = [Path(name) for name in dict.fromkeys(names) if _is_file_or_folder(name)]
    too_wide = {folder for home in map(Path, homes) for folder in (home, *home.parents)}
    return [path for path in found if path not in too_wide]


def _likely_present(folder: str, names: tuple[str, ...]) -> list[str]:
    """Most are absent, and one listing is quicker than a look for each. Case is ignored, as on macOS."""
    try:
        entries = {entry.casefold() for entry in os.listdir(folder)}
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError:  # a folder that cannot be listed may still be entered
        return [f"{folder}/{name}" for name in names]
    return [f"{folder}/{name}" for first, name in _by_first_part(names) if first in entries]


@functools.cache
def _by_first_part(names: tuple[str, ...]) -> list[tuple[str, str]]:
    return [(name.partition("/")[0].casefold(), name) for name in names]


def _is_file_or_folder(name: str) -> bool:
    return os.access(name, os.F_OK) and (os.path.isdir(name) or os.path.isfile(name))


@functools.cache
def _account_home() -> str:
    """OpenSSH uses this one, whatever HOME says."""
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return ""


def _linked_files(folder: str) -> Iterator[str]:
    if os.access(folder, os.F_OK):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            yield from (entry.path for entry in entries if entry.is_symlink() and entry.is_file())

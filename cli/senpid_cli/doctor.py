"""`doctor`."""

import click

from senpid.instance.paths import Instance
from senpid.manage.doctor import examine
from senpid.manage.doctor.findings import FAIL, OK, WARN
from senpid_cli.common import command, json_option, print_json, safe, say, styled

_COLOURS = {OK: "green", WARN: "yellow", FAIL: "red"}


@command()
@json_option
def doctor(instance: Instance, as_json: bool) -> None:
    """Check the set-up, with a fix for each finding.

    Changes and wakes nothing. Exits 1 if a check fails; a warning does not count.

    \b
    Example:
      senpid doctor
    """
    findings = []
    for finding in examine(instance):
        findings.append(finding)
        if not as_json:
            level = styled(f"{finding.level:<5}", _COLOURS[finding.level])
            click.echo(f"{level}{finding.check:<13}{safe(finding.message)}")
            if finding.fix:
                say(f"{'':<18}fix: {finding.fix}")
    worst = next((level for level in (FAIL, WARN) if any(each.level == level for each in findings)), OK)
    if as_json:
        print_json({"status": worst, "name": instance.name, "checks": [each._asdict() for each in findings]})
    raise click.exceptions.Exit(int(worst == FAIL))

"""Writes one suite's figures into the performance page, and leaves the others' as they are.

The page has a block for each suite's tables, and one for the table of targets. That table and the
chart span all suites, so each suite's last ratios are also kept as data.
"""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from bench import chart, report

PAGE = Path("docs/performance.md")
CHART = Path("docs/performance.svg")
RATIOS = Path("bench/recorded.json")


@dataclass(frozen=True)
class Run:
    suite: str
    host: str
    tables: str
    targets: list[report.Target]


def record(run: Run, root: Path) -> None:
    page = _replace_block((root / PAGE).read_text(encoding="utf-8"), run.suite, run.tables)
    recorded = json.loads((root / RATIOS).read_text()) if (root / RATIOS).exists() else {}
    rows = [asdict(target) for target in run.targets]
    recorded[run.suite] = {"host": run.host, "targets": rows}
    in_order = re.findall(r"<!-- bench: (\w+) -->", page)
    recorded = {suite: recorded[suite] for suite in in_order if suite in recorded}

    targets = [report.Target(**row) for suite in recorded.values() for row in suite["targets"]]
    hosts = _describe_hosts({name: suite["host"] for name, suite in recorded.items()})
    page = _replace_block(page, "host", hosts)
    page = _replace_block(page, "targets", report.table_of_targets(targets))
    (root / PAGE).write_text(page, encoding="utf-8")
    (root / RATIOS).write_text(json.dumps(recorded, indent=1) + "\n")
    charted = [target for target in targets if target.label]
    (root / CHART).write_text(chart.draw(charted), encoding="utf-8")


def _describe_hosts(hosts: dict[str, str]) -> str:
    distinct = list(dict.fromkeys(hosts.values()))
    if len(distinct) == 1:
        return f"The figures are of {distinct[0]}."
    return "\n".join(
        f"- {', '.join(f'`{suite}`' for suite in hosts if hosts[suite] == host)}: {host}."
        for host in distinct
    )


def _replace_block(page: str, name: str, text: str) -> str:
    opening, closing = f"<!-- bench: {name} -->", f"<!-- end: {name} -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise RuntimeError(f"{PAGE} needs {opening} and then {closing}")
    return f"{before}{opening}\n\n{text.strip()}\n\n{closing}{after}"

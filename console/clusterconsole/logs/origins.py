"""The node and the rank that a line names as its own."""

import re

_HOST = r"(?P<node>[A-Za-z0-9][\w.-]{0,252})"
_OURS = re.compile(_HOST + r"(?: +r(?P<rank>\d{1,7}))? +\| ")
_PDSH = re.compile(_HOST + r": ")
_NOT_A_HOST = re.compile(
    r"(?i).*(?:error|exception|warning|interrupt|\.py|\.sh)|info|warn|debug|fatal|critical|kernel|bash|sh|srun"
    r"|slurmstepd|python[\d.]*|nvrm|ninja|nvcc|gcc|failed|reason|wandb|stderr|stdout|e[a-z]\d{4}|[\d-]+|\d+\.\d+"
)
_NODES = tuple(
    re.compile(pattern)
    for pattern in (
        rf"(?<![\w.-]){_HOST}:\d+:\d+ \[\d+\] ",  # NCCL
        r"\b(?:ip=|IP: |on node )(?P<node>\d{1,3}(?:\.\d{1,3}){3})",  # Ray
        rf"^(?:\w{{3}} +\d+ [\d:]{{8}}|\d{{4}}-\S+) {_HOST} kernel: ",  # syslog
        rf"srun: error: {_HOST}: task",
    )
)
_RANKS = tuple(
    re.compile(pattern)
    for pattern in (r"\[rank(\d{1,7})\]", r"(?i)\[rank:? (\d{1,7})\]", r"RankID:(\d{1,7})", r" on rank: (\d{1,7})")
)
_PREFIX_LIMIT = 600


def origin_of(line: str) -> tuple[str | None, int | None]:
    line = line[:_PREFIX_LIMIT]
    node = rank = None
    prefix = _OURS.match(line) or _PDSH.match(line)
    if prefix and not _NOT_A_HOST.fullmatch(prefix["node"]):
        node, rank = prefix["node"], prefix.groupdict().get("rank")
    node = node or next((match["node"] for pattern in _NODES if (match := pattern.search(line))), None)
    rank = rank or next((match[1] for pattern in _RANKS if (match := pattern.search(line))), None)
    return node, int(rank) if rank else None

"""Prints a dry run's or a reason's answer in sentences."""

from datetime import UTC, datetime

from muster.models.advice import Advice, Estimate, Verdict
from muster.models.reports import NodeCause
from orchestrator.cli.terminal import Styled, counted, local_time, say, span

_ROWS_SHOWN = 10
_HEADLINES = {
    Verdict.FITS: Styled("fits now", "green"),
    Verdict.PREEMPTS: Styled("starts by preempting", "yellow"),
    Verdict.BUSY: Styled("has to wait", "yellow"),
    Verdict.NEVER_FITS: Styled("can never start as things are", "red"),
    Verdict.HELD: Styled("is held back", "magenta"),
    Verdict.PLACED: Styled("has its nodes", "cyan"),
    Verdict.ENDED: Styled("has ended"),
}


def print_advice(name: str, advice: Advice) -> None:
    say(Styled(name, bold=True), " ", _HEADLINES[advice.verdict], f" ({advice.reason}).")
    if advice.preempts:
        pods = counted(sum(victim.pods for victim in advice.preempts), "pod")
        say(f"It would evict {pods}, and start when they have exited:")
        _rows([f"{counted(v.pods, 'pod')} of {v.job} ({v.reason})" for v in advice.preempts])
    else:
        say(advice.message)
    for note in advice.notes:
        say(note)
    if advice.position:
        say(f"It is number {advice.position:,} in queue {advice.queue}.")
    if not advice.schedulable and advice.largest_size and advice.largest_size != advice.size:
        say(f"With {counted(advice.largest_size, 'pod')} it would fit now.")
    if advice.estimated_start and advice.verdict is not Verdict.FITS:
        say(_start(advice.estimated_start))
    if advice.placement:
        say("Placement:")
        _rows([f"{counted(p.pods, 'pod')} of {p.task} on {p.node}" for p in advice.placement])
    elif advice.verdict is not Verdict.ENDED and (advice.nodes or advice.causes):
        room = NodeCause(
            cause="has room for a pod",
            plural="have room for a pod",
            count=len(advice.nodes),
            nodes=advice.nodes[:5],
        )
        say("Nodes:")
        _rows([_group(cause) for cause in (room, *advice.causes) if cause.count])


def _start(estimate: Estimate) -> str:
    if estimate.time is None:
        return f"Its start is unknown. {estimate.message}"
    wait = span(datetime.now(UTC), estimate.time)
    return f"Estimated start: in {wait}, at {local_time(estimate.time)}. {estimate.message}"


def _group(cause: NodeCause) -> str:
    more = cause.count - len(cause.nodes)
    names = ", ".join(cause.nodes) + (f" and {more:,} more" if more else "")
    return f"{counted(cause.count, 'node')} {cause.predicate}: {names}"


def _rows(rows: list[str]) -> None:
    for row in rows[:_ROWS_SHOWN]:
        say(f"  {row}")
    if len(rows) > _ROWS_SHOWN:
        say(f"  and {len(rows) - _ROWS_SHOWN:,} more; -o json has them all")

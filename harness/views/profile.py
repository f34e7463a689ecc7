"""A profile, cut down to what can be acted on: the longest kernels, the launches and the idle gaps."""

from harness.results import Evaluation, Profile
from harness.units import format_us
from harness.views.text import markdown, markdown_table, one_line, table

_KERNELS, _GAPS, _NAME_WIDTH = 8, 3, 70
_ALIGN = "<>>>>"


def bottleneck(profile: Profile) -> str:
    """Where most of one call's time goes."""
    if not profile.kernels or profile.span_us <= 0:
        return "no kernels were seen"
    top, idle = profile.kernels[0], _idle(profile)
    if idle > top.total_us:
        return f"idle for {idle / profile.span_us:.0%} of the call, between {profile.launches:,} launches"
    return f"{one_line(top.name, _NAME_WIDTH)} takes {top.total_us / profile.span_us:.0%} of the call"


def text_digest(evaluation: Evaluation) -> str:
    sections = (f"{p.case.name}: {_totals(p)}\n{table(_rows(p), _ALIGN)}" for p in evaluation.profiles)
    return "\n\n".join([*sections, *evaluation.notes])


def markdown_digest(title: str, evaluation: Evaluation) -> str:
    device = evaluation.device
    parts = [
        f"# Profile of {title}\n",
        f"One call per case on {markdown(device.name)} ({markdown(device.toolchain)}). "
        "The profiler slows the host, so gaps are longer here than in a timed run.\n",
    ]
    for p in evaluation.profiles:
        parts += [
            f"## {markdown(p.case.name)}\n",
            f"{markdown(_totals(p))}\n",
            markdown_table(_rows(p), _ALIGN),
        ]
    return "\n".join(parts)


def _idle(profile: Profile) -> float:
    return max(0.0, profile.span_us - profile.busy_us)


def _totals(p: Profile) -> str:
    return f"{format_us(p.span_us)}, {p.launches:,} launches, {format_us(_idle(p))} idle; {bottleneck(p)}."


def _rows(profile: Profile) -> list[list[str]]:
    shown, rest = profile.kernels[:_KERNELS], profile.kernels[_KERNELS:]
    items = [(one_line(k.name, _NAME_WIDTH), k.launches, k.total_us) for k in shown]
    if rest:
        items.append((f"{len(rest)} others", sum(k.launches for k in rest), sum(k.total_us for k in rest)))
    for gap in profile.gaps[:_GAPS]:
        items.append(
            (f"idle: {one_line(gap.after, 30)} → {one_line(gap.before, 30)}", gap.count, gap.total_us)
        )
    return [["kernel", "count", "total", "each", "share"]] + [
        [
            name,
            f"{count:,}",
            format_us(us),
            format_us(us / max(count, 1)),
            f"{us / (profile.span_us or 1):.0%}",
        ]
        for name, count, us in items
    ]

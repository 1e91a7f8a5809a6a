"""Findings as lines on the screen: above the panels, and in the readout."""

import sys

from critlab.config import OPTIONS, changed_options, command_line, make_config
from critlab.diagnose.remedies import run_config
from critlab.formatting import option_value
from critlab.report.health import problems
from critlab.report.readout import meaning, place, title
from critlab.session.records import Finding, Verdict
from critlab.tui.drawing.canvas import Span, fitting, length, shorten, wrap
from critlab.tui.drawing.inks import HEALTH_INKS, HEALTH_SIGNS
from critlab.tui.view import View

Lines = list[list[Span]]

_INDENT = 2
_COPY_HINT = [("  c", "bold accent"), (" copy", "muted")]


def heading(finding: Finding, width: int, ink: str = "") -> list[Span]:
    """Its sign, its title and its place, of which the end gives way."""
    ink = ink or f"bold {HEALTH_INKS[finding.severity]}"
    named = [(f"{HEALTH_SIGNS[finding.severity]} {title(finding)} ", ink)]
    return [*named, (_wrapped(place(finding), width - length(named), 1)[0], "")]


def explanation(view: View, finding: Finding, width: int, most: int | None = None) -> Lines:
    """The evidence, the remedy and the command. Of `most` lines, the evidence gets what is left."""
    width -= _INDENT
    room = sys.maxsize if most is None else most
    command = []
    if finding.command and room > 1:
        hint = _COPY_HINT if finding in (view.finding, leading(view)) else []
        command.append(
            [(_one_line(view, finding.command, width - length(hint)), "bold accent"), *hint]
        )
    remedy = _wrapped(finding.remedy, width, room - len(command))
    evidence = _wrapped(finding.evidence, width, room - len(command) - len(remedy))
    indent = (" " * _INDENT, "")
    return [
        *([indent, (line, "muted")] for line in evidence),
        *([indent if n else ("→ ", "accent"), (line, "")] for n, line in enumerate(remedy)),
        *([indent, *spans] for spans in command),
    ]


def _wrapped(text: str, width: int, most: int) -> list[str]:
    lines = wrap(text, width)
    if 0 < most < len(lines):
        # Between words: a number that is cut short reads as another.
        return [*lines[: most - 1], wrap(lines[most - 1], width - 2)[0] + " …"]
    return lines[: max(most, 0)]


def _one_line(view: View, command: str, width: int) -> str:
    """A break would be pasted too. Where room is short, the options that the run has already give
    way to the change, and the key copies it whole."""
    if length([(command, "")]) > width and (config := run_config(view.session)):
        had = command_line(config).split(" --")
        program, *options = command.split(" --")
        changes = [each for each in options if each not in had]
        # An option that goes back to its default is a change too, though the command omits it.
        kept, defaults = (
            {each.split()[0] for each in options},
            make_config({"preset": config.preset}),
        )
        for name in changed_options(config):
            flag, value = OPTIONS[name].flag.removeprefix("--"), getattr(defaults, name)
            if not kept & {flag, f"no-{flag}"} and value is not None:
                changes.append(flag if value is True else f"{flag} {option_value(value)}")
        command = " --".join([f"{program} ...", *changes])
    return shorten(command, width)


def leading(view: View) -> Finding | None:
    """What stands above the panels: a problem at the cursor, or else one that is yet to come."""
    if problems(view.verdict):
        return view.finding
    return next(iter(problems(view.session.verdict)), None)


def banner(view: View, width: int, most: int) -> Lines:
    """It is as high as the final verdict needs, so that the panels stay put while time moves."""
    finding, final = leading(view), problems(view.session.verdict)
    if finding is None:
        return []
    if problems(view.verdict):
        lines = [_with_keys(finding, view.verdict, width)]
        lines += explanation(view, finding, width, most - 1)
    else:
        later = ("Later: ", "muted")
        lines = [[later, *heading(finding, width - length([later]), "muted")]]
        lines += [
            [(text, "muted") for text, _ in line]
            for line in explanation(view, finding, width, most - 1)
        ]
    height = 1 + len(explanation(view, final[0], width, most - 1)) if final else 0
    return lines + [[] for _ in range(height - len(lines))]


def _with_keys(finding: Finding, verdict: Verdict, width: int) -> list[Span]:
    spans, count = heading(finding, width), len(verdict.findings)
    keys = [[("enter", "bold accent"), (" show", "muted")]]
    if count > 1:
        which = f" {verdict.findings.index(finding) + 1}/{count}"
        keys.insert(0, [("f", "bold accent"), (which, "muted")])
    hints = fitting(keys, width - length(spans) - 2)
    return [*spans, (" " * (width - length(spans) - length(hints)), ""), *hints]


def for_help(finding: Finding) -> str:
    said = (meaning(finding), finding.evidence, finding.remedy)
    return f"{title(finding)} {place(finding)}. {' '.join(said)}"

"""Health and findings in a few words, the same in every list and table."""

from collections.abc import Iterable

from critlab.diagnose.verdict import judge, last_usable
from critlab.formatting import MISSING, printable
from critlab.session.measures import MEASURES, Measure
from critlab.session.records import Finding, Session, Snapshot, Verdict

# The measure in which each finding can be seen, where that is not the gain.
_SEEN_IN = {
    "inputs_merge": "cosine",
    "inputs_scatter": "cka",
    "dead_units": "dead",
    "saturation": "saturated",
    "cut_gradient": "gradient",
    "attention_logits": "attention_logit",
    "rate_too_high": "update",
    "rate_too_low": "update",
}


def verdict_at(session: Session, snapshot: Snapshot) -> Verdict:
    """From the last usable snapshot on it is the stored verdict, which lists and JSON show."""
    last = last_usable(session)
    is_final = last is None or snapshot.step >= last.step
    return session.verdict if is_final and session.verdict.health else judge(session, snapshot)


def problems(verdict: Verdict) -> list[Finding]:
    """The findings that count against health."""
    return [finding for finding in verdict.findings if finding.severity != "note"]


def codes(findings: Iterable[Finding]) -> str:
    return printable(" ".join(finding.code for finding in findings))


def top_code(verdict: Verdict) -> str:
    """The first finding, and how many follow: 'vanishing +2'."""
    first, others = verdict.findings[:1], len(verdict.findings) - 1
    return f"{codes(first)} +{others}" if others > 0 else codes(first) or MISSING


def layer_index(session: Session, finding: Finding) -> int | None:
    return next((i for i, layer in enumerate(session.layers) if layer.name == finding.layer), None)


def measure_behind(finding: Finding) -> Measure | None:
    return MEASURES.get(_SEEN_IN.get(finding.code, ""))

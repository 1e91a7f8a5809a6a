"""The verdict of a check. What the copy did overrules what its start foretold, either way."""

import math
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from critlab.diagnose.check.forecast import Forecast, is_falling, is_promising
from critlab.diagnose.check.loss import Flaw
from critlab.diagnose.check.progress import LEARNING, final_progress
from critlab.diagnose.remedies import Remedy, rerun
from critlab.diagnose.rules import RULES
from critlab.diagnose.rules.wiring import has_fixed_output
from critlab.formatting import counted, number, option_value
from critlab.session.records import Check, Finding, Health, Session, Severity, Trial, TriedRemedy

_WORST_FIRST: dict[Severity, int] = {"fault": 0, "warning": 1, "note": 2}
_TELLING_SHARE = 0.05  # of a run: a trial that is shorter cannot show that it never learns
_LEVEL = 0.03  # of progress
_HARM = -0.5  # progress, of a model that was trained


def check_verdict(
    session: Session, forecast: Forecast, flaws: Sequence[Flaw], offers: Mapping[str, Remedy]
) -> Session:
    """`session` has the verdict on its start, and its `check`. `offers` replace its remedies."""
    check = session.check
    assert check
    is_stuck = not forecast.learns and check.baseline != "trained"
    # What keeps the copy from learning properly, and can be mended, is more than a doubt.
    is_weak = not (forecast.trains_at(check.lr) or forecast.may_need_only_time(check.lr))
    decisive = {
        each.code
        for each in check.remedies
        if is_weak and each.helped and final_progress(each.after) >= LEARNING
    }
    findings = [_finding(flaw) for flaw in flaws]
    findings += _of_the_start(session, forecast, {flaw.code for flaw in flaws})
    findings = [replace(f, severity="fault") if f.code in decisive else f for f in findings]
    if is_stuck:
        findings = _with_a_cause(findings, check, forecast)
    else:
        findings += _of_the_rate(session, check, forecast)
    tried = {remedy.code: remedy for remedy in check.remedies}
    findings = [_as_tried(each, tried.get(each.code), is_stuck) for each in findings]
    findings = [_as_offered(each, offers.get(each.code)) for each in findings]
    findings.sort(key=lambda each: _WORST_FIRST[each.severity])
    verdict = replace(session.verdict, health=_health(findings), findings=findings)
    return replace(session, verdict=verdict)


def has_helped(before: Trial, after: Trial) -> bool:
    """Trials that learn stop early, and then the steps that they took count too."""
    gain = final_progress(after) - max(final_progress(before), 0)
    is_sooner = len(after.losses) < 0.75 * len(before.losses)
    return gain > LEARNING / 3 or (final_progress(after) >= LEARNING and is_sooner)


def _health(findings: Sequence[Finding]) -> Health:
    severities = {each.severity for each in findings}
    return (
        "failing" if "fault" in severities else "doubtful" if "warning" in severities else "healthy"
    )


def _finding(flaw: Flaw) -> Finding:
    return Finding(
        code=flaw.code, severity=flaw.severity, evidence=flaw.evidence, remedy=flaw.remedy
    )


def _of_the_start(session: Session, forecast: Forecast, known: set[str]) -> Iterator[Finding]:
    assert session.check
    baseline = session.check.baseline
    learned = final_progress(forecast.best) >= LEARNING or baseline == "trained"
    for finding in session.verdict.findings:
        if finding.code in known:
            continue
        if finding.code == "output_activation" and finding.severity == "note" and learned:
            continue  # a guess at the loss, which has now been seen
        is_fixed = finding.code == "output_activation" and has_fixed_output(session)
        if is_fixed or not (forecast.learns or learned):
            yield finding
        # From its own start, a network makes progress even by giving a constant.
        elif learned and RULES[finding.code].forecast and baseline != "start":
            remedy = "None is needed: the copy learned in spite of it."
            yield replace(finding, severity="note", remedy=remedy, command=None)
        else:
            yield replace(
                finding, severity=max(finding.severity, "warning", key=_WORST_FIRST.__getitem__)
            )


def _with_a_cause(findings: list[Finding], check: Check, forecast: Forecast) -> list[Finding]:
    """No rate made progress. The likeliest cause takes the blame."""
    best, own = forecast.best, forecast.at(check.lr)
    assert own
    helped = {remedy.code for remedy in check.remedies if remedy.helped}
    causes = [each for each in findings if each.severity != "note"]
    cause = min(
        causes, key=lambda f: (f.code not in helped, _WORST_FIRST[f.severity]), default=None
    )
    keeps_up = check.lr < 3 * best.lr or final_progress(own) > final_progress(best) - _LEVEL
    is_near = not own.blew_up and best.lr / 30 < check.lr and keeps_up
    is_open = is_near and len(best.losses) < _TELLING_SHARE * check.total_steps
    is_sure = not (is_open or (own is best and is_promising(best))) or bool(helped)
    if forecast.may_need_only_time(check.lr):
        if cause and cause.code in helped:
            return findings
        is_sure = False
    if cause and (cause.severity == "fault" or is_sure):
        return [replace(cause, severity="fault"), *(each for each in findings if each is not cause)]
    rates = sorted(each.lr for each in forecast.trials)
    tried = f"from {option_value(rates[0])} to {option_value(rates[-1])}"
    remedy = "Check that the targets belong to the inputs. If the task is hard, raise `steps`."
    if own.losses[0] is None:
        evidence, remedy = (
            "The first loss is not finite.",
            "Look for NaN in the targets, or a log of 0.",
        )
        return [
            Finding(code="not_finite", severity="fault", evidence=evidence, remedy=remedy),
            *findings,
        ]
    if best.blew_up:
        evidence = f"The loss blew up at every rate {tried}."
        remedy = "Standardise the inputs and the targets, or clip the gradient."
    else:
        baseline = "a constant prediction" if check.baseline == "constant" else "the start"
        evidence = f"In up to {counted(len(best.losses), 'step')}, no rate {tried} beat {baseline}."
        if is_falling(best):
            evidence += f" At {option_value(best.lr)} the loss was still falling."
    severity: Severity = "fault" if is_sure else "warning"
    return [*findings, Finding(code="stalled", severity=severity, evidence=evidence, remedy=remedy)]


def _of_the_rate(session: Session, check: Check, forecast: Forecast) -> Iterator[Finding]:
    own, rate = forecast.at(check.lr), option_value(check.lr)
    assert own
    outlook, after = forecast.outlook(own), f"after {counted(len(own.losses), 'step')}"
    if outlook == "stalls":  # it was trained already, and no rate improved on that
        outlook = "too_high" if final_progress(own) < _HARM else "trains"
    if outlook == "trains" or (check.warms_up and check.needs_warmup):
        return
    is_mild = outlook in ("slow", "unsteady") or (check.baseline == "trained" and not own.blew_up)
    is_mild |= check.warms_up and forecast.warmed is not None  # the user's may be far longer
    severity: Severity = "warning" if is_mild else "fault"
    advice = f"Use a rate of {option_value(check.suggested_lr)}."
    if outlook in ("slow", "too_low"):
        code, needed = "rate_too_low", forecast.steps_needed(check.lr)
        evidence = "At a rate of 0, nothing changes."
        if math.isfinite(needed):
            rounded = float(f"{needed:.1g}")
            then = ", and go on as slowly. The" if rounded <= check.total_steps else ", and the"
            evidence = (
                f"At {rate} it would take about {rounded:,.0f} steps to begin to learn{then} run is"
                f" taken to have {check.total_steps:,}."
            )
    else:
        code = "rate_too_high"
        evidence = (
            f"At {rate} the loss is {number(own.losses[-1])} {after}, {_against(own, check)}."
        )
        if own.blew_up:
            evidence = f"At {rate} the loss blew up {after}."
        if check.needs_warmup:
            advice = f"{advice[:-1]}, or warm yours up: with a warm-up, the copy learned at {rate}."
    remedy = rerun(session, advice, lr=check.suggested_lr)
    yield Finding(
        code=code, severity=severity, evidence=evidence, remedy=remedy.text, command=remedy.command
    )


def _against(trial: Trial, check: Check) -> str:
    baseline = "a constant prediction's" if check.baseline == "constant" else "at the start"
    share = final_progress(trial)
    return (
        f"{'hardly' if share > 0 else 'no'} lower than {baseline}"
        if share > -0.5
        else f"far higher than {baseline}"
    )


def _as_tried(finding: Finding, tried: TriedRemedy | None, is_stuck: bool) -> Finding:
    """A remedy that was seen to fail is not offered."""
    if tried is None or tried.helped or not is_stuck or not finding.command:
        return finding
    remedy = f"The copy did not learn {tried.change} either. Use fewer layers, skips or norms."
    return replace(finding, remedy=remedy, command=None)


def _as_offered(finding: Finding, offer: Remedy | None) -> Finding:
    return replace(finding, remedy=offer.text, command=offer.command) if offer else finding

"""A run's phase in one word, for lists and tables."""

from critlab.report.course import Course
from critlab.report.numbers import MISSING
from critlab.session.records import Session
from critlab.session.verdict import last_usable


def phase_word(course: Course | None) -> str:
    if course is None:
        return MISSING
    return "sharpened" if course.sharpened else course.verdict.phase or MISSING


def whole_course(session: Session) -> Course | None:
    """Up to the last snapshot that measured anything, if there is one."""
    last = last_usable(session)
    return Course.up_to(session, last) if last else None

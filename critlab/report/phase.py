"""A run's phase in one word, for lists and tables."""

from critlab.diagnose.course import Course
from critlab.diagnose.verdict import last_usable
from critlab.formatting import MISSING
from critlab.session.records import Session


def phase_word(course: Course | None) -> str:
    if course is None:
        return MISSING
    return "sharpened" if course.sharpened else course.verdict.phase or MISSING


def whole_course(session: Session) -> Course | None:
    """Up to the last snapshot that measured anything, if there is one."""
    last = last_usable(session)
    return Course.up_to(session, last) if last else None

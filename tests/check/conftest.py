from tests.one_thread import seeded_on_one_thread  # noqa: F401

import pytest
import torch
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True)
def seeded_on_one_thread():
    """Small models are fastest on one thread, above all beside other tests."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with threadpool_limits(1, "blas"):
        yield
    torch.set_num_threads(threads)

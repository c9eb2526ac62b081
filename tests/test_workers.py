import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rgdm.pipelines.workers import create_workers
from rgdm.registry import Registry
from rgdm.utils.imports import pause_garbage_collection


@pytest.mark.parametrize(("core_count", "expected"), [(1, 1), (2, 1), (16, 4)])
def test_workers_divide_the_threads_without_affecting_other_threads(core_count, expected):
    registry, original_count = Registry(device="cpu"), torch.get_num_threads()
    torch.set_num_threads(core_count)
    try:
        with create_workers(registry, 8) as executor, ThreadPoolExecutor(1) as other_executor:
            assert set(executor.map(lambda _: torch.get_num_threads(), range(8))) == {expected}
            executor.shutdown()
            assert other_executor.submit(torch.get_num_threads).result() == core_count
        assert torch.get_num_threads() == core_count
    finally:
        torch.set_num_threads(original_count)


@pytest.mark.parametrize("is_enabled", [True, False])
def test_garbage_collector_returns_to_its_state_after_an_error(is_enabled):
    gc.unfreeze()
    gc.enable() if is_enabled else gc.disable()
    try:
        with pytest.raises(ImportError), pause_garbage_collection():
            assert not gc.isenabled()
            raise ImportError
        assert (gc.isenabled(), gc.get_freeze_count()) == (is_enabled, 0)
    finally:
        gc.enable()
        gc.freeze()  # as conftest.py does

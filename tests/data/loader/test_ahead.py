import threading

import numpy as np
import pytest

from foldwise.data.batch import Batch
from foldwise.data.loader.ahead import handed_over


def in_one_buffer(count):
    buffer = np.zeros((2, 3), np.uint8)
    for number in range(count):
        buffer[:] = number
        yield Batch(buffer, np.array([number]), np.ones(2, bool), effects=buffer[:, :1])
    buffer[:] = 99


@pytest.mark.parametrize("count", [0, 1, 4])
def test_every_batch_is_copied_before_its_buffer_is_filled_again(count):
    found = [(b.rows[0], b.images.max(), b.effects.max()) for b in handed_over(in_one_buffer(count), np.copy)]
    assert found == [(number,) * 3 for number in range(count)]


def test_the_next_batch_is_copied_while_the_caller_has_this_one():
    has_first, copied_second = threading.Event(), threading.Event()

    def put(array):
        if array.max() == 1:
            assert has_first.wait(60)
            copied_second.set()
        return array.copy()

    batches = handed_over(in_one_buffer(2), put)
    next(batches)
    has_first.set()
    assert copied_second.wait(60) and next(batches).images.max() == 1


def test_a_failed_copy_is_raised_and_does_not_end_the_epoch_early():
    def put(array):
        raise MemoryError

    with pytest.raises(MemoryError):
        list(handed_over(in_one_buffer(3), put))

"""Builds on a second thread."""

import threading

import pytest

from sealbench.build.builder import Builder
from sealbench.model.errors import SealbenchError
from sealbench.model.settings import load_settings

pytestmark = pytest.mark.system


@pytest.fixture
def builder():
    return Builder.create(load_settings())


def test_builds_overlap_the_callers_and_end_with_the_block(builder):
    both, done = threading.Barrier(2, timeout=30), []
    with builder.meanwhile(lambda _: both.wait(), done.append):
        both.wait()
    assert done == [builder]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_failed_build_is_left_for_whoever_needs_it(builder):
    with builder.meanwhile(lambda each: each.archive.resolve(["no-such-package-in-debian"])):
        pass
    with pytest.raises(SealbenchError, match="no-such-package-in-debian"):
        builder.archive.resolve(["no-such-package-in-debian"])


def test_ctrl_c_does_not_wait_for_them(builder):
    released, done = threading.Event(), []
    with pytest.raises(KeyboardInterrupt), builder.meanwhile(lambda _: released.wait(30), done.append):
        raise KeyboardInterrupt
    assert not done
    released.set()
